"""ICD-10-CM fallbacks for the codes that the AHRQ and CMS tables lack."""


def _parse_pairs(pairs: str) -> dict[str, str]:
    return dict(pair.split(">") for pair in pairs.replace(".", "").split())


#: Categories of the WHO's edition whose fourth characters mean what they do in another category of ICD-10-CM.
PARALLEL_CATEGORIES = _parse_pairs("E12>E13 E14>E11 O05>O04 O06>O03")

#: The fallback for every code with a prefix. Depression was F32.9 before F32.A; the other prefixes are the WHO's.
FALLBACK_CODES = _parse_pairs(
    """
    F32.A>F32.9
    A16>A15.9 A97>A90 B21>B20 B22>B20 B23>B20 B24>B20 B98>B96.89 C97>C80.1 E90>E88.9 F00>F02.80 F38>F39 F41.2>F41.8
    F61>F60.9 F62>F68.8 F83>F88 F92>F91.8 G22>G21.8 G41>G40.901 H03>H02.89 H06>H05.89 H13>H11.89 H19>H18.89 H45>H44.89
    H48>H47.099 H58>H57.9 I64>I63.9 I84>K64.9 I98>I99.8 J46>J45.902 K07>M26.9 K10>M27.9 K93>K92.89 M03>M02.9 M09>M08.80
    M68>M67.90 M73>M79.89 M82>M81.8 N18.0>N18.6 O81>O66.5 O83>O66.8 O84>O30.90 O95>O99.89 O96>O99.89 O97>O94 P20>P84
    P21>P84 P75>P76.0 R02>I96 R72>D72.9 R95>R99 R96>R99 R98>R99 S18>S19.9XXA T00>T07 T01>T07 T02>T07 T03>T07 T04>T07
    T05>T07 T06>T07 T08>S32.009A T09>S39.92XA T10>S42.90XA T11>S49.90XA T12>S82.90XA T13>S89.90XA T29>T30.0
    T35>T33.90XA T90>S09.90XS T91>S39.92XS T92>S49.90XS T93>S89.90XS T94>T07.XXXS T95>T21.00XS T96>T50.901S T97>T65.91XS
    T98>T14.90XS U04>J12.81 U08>Z86.16 U82>Z16.10 U83>Z16.20 U84>Z16.30 U85>Z16.39 Z10>Z00.00 Z24>Z23 Z25>Z23 Z26>Z23
    Z27>Z23 Z35>O09.90 Z50>Z51.89 Z54>Z51.89 Z61>Z62.898
    """
)


def find_fallback_code(code: str) -> str:
    if code[:3] in PARALLEL_CATEGORIES:
        return PARALLEL_CATEGORIES[code[:3]] + code[3:]
    return FALLBACK_CODES.get(code[:4]) or FALLBACK_CODES.get(code[:3]) or code


def find_codes_with_fallback(code: str) -> list[str]:
    parallel = [other + code[3:] for other, category in PARALLEL_CATEGORIES.items() if category == code[:3]]
    return parallel + [other for other, fallback in FALLBACK_CODES.items() if fallback == code]
