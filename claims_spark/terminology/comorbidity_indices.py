"""The Charlson and Elixhauser comorbidity indices.

The codes are those of Quan et al. (2005), for ICD-9-CM (their enhanced lists) and ICD-10. The weights are those of
Charlson et al. (1987) and of van Walraven et al. (2009).
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from claims_spark.terminology.gem_crosswalk import get_gem_equivalents, get_icd_version
from claims_spark.terminology.successions import get_predecessors
from claims_spark.terminology.systems.registry import ICD10CM, Code, get_code_system, remove_dots


@dataclass(frozen=True)
class IndexCondition:
    """One condition of an index. `icd9` and `icd10` are space-separated prefixes and prefix ranges.

    The condition adds nothing to the score of a patient who also has the condition `superseded_by`.
    """

    name: str
    weight: int
    icd9: str
    icd10: str
    superseded_by: str | None = None


def _expand_prefixes(codes: str) -> list[str]:
    """Expand a string such as `428 I42.5-I42.9` to prefixes. The ends of a range differ only in their digits."""
    prefixes = []
    for item in remove_dots(codes).split():
        first, _, last = item.partition("-")
        letter = re.sub(r"\d", "", first)
        low, high = first.removeprefix(letter), (last or first).removeprefix(letter)
        prefixes += [letter + str(digits).zfill(len(low)) for digits in range(int(low), int(high) + 1)]
    return prefixes


def _get_original_code(code: Code) -> Code:
    """Return the code that was used for `code` before any update of ICD-10-CM, by its principal predecessors."""
    predecessor = next(iter(get_predecessors(code)), None)
    return _get_original_code(predecessor) if predecessor else code


@dataclass(frozen=True)
class ComorbidityIndex:
    conditions: tuple[IndexCondition, ...]

    @cached_property
    def _by_prefix(self) -> dict[tuple[int | None, str], list[int]]:
        """The condition indices for each ICD version and prefix."""
        indices: dict[tuple[int | None, str], list[int]] = defaultdict(list)
        for index, condition in enumerate(self.conditions):
            for version, codes in ((9, condition.icd9), (10, condition.icd10)):
                for prefix in _expand_prefixes(codes):
                    indices[version, prefix].append(index)
        return dict(indices)

    @cached_property
    def _prefix_ancestors(self) -> set[tuple[int | None, str]]:
        return {(version, prefix[:length]) for version, prefix in self._by_prefix for length in range(3, len(prefix))}

    def _match_prefixes(self, version: int | None, code: str) -> set[int]:
        prefixes = (code[: length + 1] for length in range(len(code)))
        return {index for prefix in prefixes for index in self._by_prefix.get((version, prefix), ())}

    def _subdivides_residual_code(self, code: Code) -> bool:
        """Return True if ICD-10-CM added `code` under a listed code for "other" conditions, as Z95.810 under Z95.8.

        The lists are for the WHO's edition, in which the listed code has no such subdivision.
        """
        system, value = code
        return system == ICD10CM and len(value) > 4 and value[3] == "8" and (10, value[:4]) in self._by_prefix

    def _find_conditions_in_icd9(self, code: Code) -> list[int]:
        """Return the conditions that list most of the ICD-9 equivalents of `code`."""
        fractions: dict[int, float] = defaultdict(float)
        for icd9_code, fraction in get_gem_equivalents(code).items():
            for index in self._match_prefixes(9, icd9_code):
                fractions[index] += fraction
        return sorted(index for index in fractions if fractions[index] > 0.5)

    def find_condition_indices(self, code: Code) -> list[int]:
        """Return the sorted indices of the `conditions` that `code` indicates.

        A code shorter than the prefixes, such as a bare category, follows its default child or most of its children. A
        code newer than the lists follows its predecessor, in ICD-10-CM or else in ICD-9-CM.
        """
        code = _get_original_code(code)
        if self._subdivides_residual_code(code) and get_gem_equivalents(code):
            return self._find_conditions_in_icd9(code)
        name, value = code
        system = get_code_system(name)
        version = get_icd_version(name)
        matches = self._match_prefixes(version, system.default_children.get(value, value))
        if value in system.default_children or (version, value) not in self._prefix_ancestors:
            return sorted(matches)

        def is_in_majority(index: int) -> bool:
            return system.is_true_of_majority(value, lambda child: index in self._match_prefixes(version, child))

        return [index for index in range(len(self.conditions)) if index in matches or is_in_majority(index)]


_HEART_FAILURE = (
    "398.91 402.01 402.11 402.91 404.01 404.03 404.11 404.13 404.91 404.93 425.4-425.9 428",
    "I09.9 I11.0 I13.0 I13.2 I25.5 I42.0 I42.5-I42.9 I43 I50 P29.0",
)
_PERIPHERAL_VASCULAR = (
    "093.0 437.3 440 441 443.1-443.9 447.1 557.1 557.9 V43.4",
    "I70 I71 I73.1 I73.8 I73.9 I77.1 I79.0 I79.2 K55.1 K55.8 K55.9 Z95.8 Z95.9",
)
_CHRONIC_PULMONARY = ("416.8 416.9 490-505 506.4 508.1 508.8", "I27.8 I27.9 J40-J47 J60-J67 J68.4 J70.1 J70.3")
_PARALYSIS = ("334.1 342 343 344.0-344.6 344.9", "G04.1 G11.4 G80.1 G80.2 G81 G82 G83.0-G83.4 G83.9")
_HIV = ("042-044", "B20-B22 B24")
_METASTASES = ("196-199", "C77-C80")
_ICD10_SOLID_TUMORS = "C00-C26 C30-C34 C37-C41 C43 C45-C58 C60-C76 C97"


def _list_diabetes_codes(fourth_characters: str) -> str:
    return " ".join(f"E{digits}.{fourth}" for digits in range(10, 15) for fourth in fourth_characters)


_CHARLSON_CONDITIONS = (
    IndexCondition("Myocardial infarction", 1, "410 412", "I21 I22 I25.2"),
    IndexCondition("Congestive heart failure", 1, *_HEART_FAILURE),
    IndexCondition("Peripheral vascular disease", 1, *_PERIPHERAL_VASCULAR),
    IndexCondition("Cerebrovascular disease", 1, "362.34 430-438", "G45 G46 H34.0 I60-I69"),
    IndexCondition("Dementia", 1, "290 294.1 331.2", "F00-F03 F05.1 G30 G31.1"),
    IndexCondition("Chronic pulmonary disease", 1, *_CHRONIC_PULMONARY),
    IndexCondition(
        "Rheumatic disease", 1, "446.5 710.0-710.4 714.0-714.2 714.8 725", "M05 M06 M31.5 M32-M34 M35.1 M35.3 M36.0"
    ),
    IndexCondition("Peptic ulcer disease", 1, "531-534", "K25-K28"),
    IndexCondition(
        "Mild liver disease",
        1,
        "070.22 070.23 070.32 070.33 070.44 070.54 070.6 070.9 570 571 573.3 573.4 573.8 573.9 V42.7",
        "B18 K70.0-K70.3 K70.9 K71.3-K71.5 K71.7 K73 K74 K76.0 K76.2-K76.4 K76.8 K76.9 Z94.4",
        superseded_by="Moderate or severe liver disease",
    ),
    IndexCondition(
        "Diabetes without chronic complication",
        1,
        "250.0-250.3 250.8 250.9",
        _list_diabetes_codes("01689"),
        superseded_by="Diabetes with chronic complication",
    ),
    IndexCondition("Diabetes with chronic complication", 2, "250.4-250.7", _list_diabetes_codes("23457")),
    IndexCondition("Hemiplegia or paraplegia", 2, *_PARALYSIS),
    IndexCondition(
        "Renal disease",
        2,
        "403.01 403.11 403.91 404.02 404.03 404.12 404.13 404.92 404.93 582 583.0-583.7 585 586 588.0 V42.0 V45.1 V56",
        "I12.0 I13.1 N03.2-N03.7 N05.2-N05.7 N18 N19 N25.0 Z49.0-Z49.2 Z94.0 Z99.2",
    ),
    IndexCondition(
        "Any malignancy",
        2,
        "140-172 174-195 200-208 238.6",
        f"{_ICD10_SOLID_TUMORS} C81-C85 C88 C90-C96",
        superseded_by="Metastatic solid tumour",
    ),
    IndexCondition(
        "Moderate or severe liver disease",
        3,
        "456.0-456.2 572.2-572.8",
        "I85.0 I85.9 I86.4 I98.2 K70.4 K71.1 K72.1 K72.9 K76.5-K76.7",
    ),
    IndexCondition("Metastatic solid tumour", 6, *_METASTASES),
    IndexCondition("AIDS/HIV", 6, *_HIV),
)
CHARLSON = ComorbidityIndex(_CHARLSON_CONDITIONS)

_ELIXHAUSER_CONDITIONS = (
    IndexCondition("Congestive heart failure", 7, *_HEART_FAILURE),
    IndexCondition(
        "Cardiac arrhythmias",
        5,
        "426.0 426.10 426.12 426.13 426.7 426.9 427.0-427.4 427.6-427.9 785.0 996.01 996.04 V45.0 V53.3",
        "I44.1-I44.3 I45.6 I45.9 I47-I49 R00.0 R00.1 R00.8 T82.1 Z45.0 Z95.0",
    ),
    IndexCondition(
        "Valvular disease",
        -1,
        "093.2 394-397 424 746.3-746.6 V42.2 V43.3",
        "A52.0 I05-I08 I09.1 I09.8 I34-I39 Q23.0-Q23.3 Z95.2-Z95.4",
    ),
    IndexCondition(
        "Pulmonary circulation disorders", 4, "415.0 415.1 416 417.0 417.8 417.9", "I26 I27 I28.0 I28.8 I28.9"
    ),
    IndexCondition("Peripheral vascular disorders", 2, *_PERIPHERAL_VASCULAR),
    IndexCondition("Hypertension, uncomplicated", 0, "401", "I10", superseded_by="Hypertension, complicated"),
    IndexCondition("Hypertension, complicated", 0, "402-405", "I11-I13 I15"),
    IndexCondition("Paralysis", 7, *_PARALYSIS),
    IndexCondition(
        "Other neurological disorders",
        6,
        "331.9 332.0 332.1 333.4 333.5 333.92 334 335 336.2 340 341 345 348.1 348.3 780.3 784.3",
        "G10-G13 G20-G22 G25.4 G25.5 G31.2 G31.8 G31.9 G32 G35-G37 G40 G41 G93.1 G93.4 R47.0 R56",
    ),
    IndexCondition("Chronic pulmonary disease", 3, *_CHRONIC_PULMONARY),
    IndexCondition(
        "Diabetes, uncomplicated", 0, "250.0-250.3", _list_diabetes_codes("019"), superseded_by="Diabetes, complicated"
    ),
    IndexCondition("Diabetes, complicated", 0, "250.4-250.9", _list_diabetes_codes("2345678")),
    IndexCondition("Hypothyroidism", 0, "240.9 243 244 246.1 246.8", "E00-E03 E89.0"),
    IndexCondition(
        "Renal failure",
        5,
        "403.01 403.11 403.91 404.02 404.03 404.12 404.13 404.92 404.93 585 586 588.0 V42.0 V45.1 V56",
        "I12.0 I13.1 N18 N19 N25.0 Z49.0-Z49.2 Z94.0 Z99.2",
    ),
    IndexCondition(
        "Liver disease",
        11,
        "070.22 070.23 070.32 070.33 070.44 070.54 070.6 070.9 456.0-456.2 570 571 572.2-572.8 573.3 573.4 573.8 "
        "573.9 V42.7",
        "B18 I85 I86.4 I98.2 K70 K71.1 K71.3-K71.5 K71.7 K72-K74 K76.0 K76.2-K76.9 Z94.4",
    ),
    IndexCondition(
        "Peptic ulcer disease, excluding bleeding",
        0,
        "531.7 531.9 532.7 532.9 533.7 533.9 534.7 534.9",
        "K25.7 K25.9 K26.7 K26.9 K27.7 K27.9 K28.7 K28.9",
    ),
    IndexCondition("AIDS/HIV", 0, *_HIV),
    IndexCondition("Lymphoma", 9, "200-202 203.0 238.6", "C81-C85 C88 C90.0 C90.2 C96"),
    IndexCondition("Metastatic cancer", 12, *_METASTASES),
    IndexCondition(
        "Solid tumour without metastasis", 4, "140-172 174-195", _ICD10_SOLID_TUMORS, superseded_by="Metastatic cancer"
    ),
    IndexCondition(
        "Rheumatoid arthritis or collagen vascular disease",
        0,
        "446 701.0 710.0-710.4 710.8 710.9 711.2 714 719.3 720 725 728.5 728.89 729.30",
        "L94.0 L94.1 L94.3 M05 M06 M08 M12.0 M12.3 M30 M31.0-M31.3 M32-M35 M45 M46.1 M46.8 M46.9",
    ),
    IndexCondition("Coagulopathy", 3, "286 287.1 287.3-287.5", "D65-D68 D69.1 D69.3-D69.6"),
    IndexCondition("Obesity", -4, "278.0", "E66"),
    IndexCondition("Weight loss", 6, "260-263 783.2 799.4", "E40-E46 R63.4 R64"),
    IndexCondition("Fluid and electrolyte disorders", 5, "253.6 276", "E22.2 E86 E87"),
    IndexCondition("Blood loss anaemia", -2, "280.0", "D50.0"),
    IndexCondition("Deficiency anaemia", -2, "280.1-280.9 281", "D50.8 D50.9 D51-D53"),
    IndexCondition(
        "Alcohol abuse",
        0,
        "265.2 291.1-291.3 291.5-291.9 303.0 303.9 305.0 357.5 425.5 535.3 571.0-571.3 980 V11.3",
        "E52 F10 G62.1 I42.6 K29.2 K70.0 K70.3 K70.9 T51 Z50.2 Z71.4 Z72.1",
    ),
    IndexCondition("Drug abuse", -7, "292 304 305.2-305.9 V65.42", "F11-F16 F18 F19 Z71.5 Z72.2"),
    IndexCondition(
        "Psychoses", 0, "293.8 295 296.04 296.14 296.44 296.54 297 298", "F20 F22-F25 F28 F29 F30.2 F31.2 F31.5"
    ),
    IndexCondition("Depression", -3, "296.2 296.3 296.5 300.4 309 311", "F20.4 F31.3-F31.5 F32 F33 F34.1 F41.2 F43.2"),
)
ELIXHAUSER = ComorbidityIndex(_ELIXHAUSER_CONDITIONS)
