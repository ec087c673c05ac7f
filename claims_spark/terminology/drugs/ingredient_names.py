"""Normalization of FDA's substance names to ingredients: `METFORMIN HYDROCHLORIDE` is metformin."""

import re
from functools import cache

_HYDRATE = re.compile(r"\b(anhydrous|(mono|di|tri|tetra|penta|hexa|hepta|hemi|sesqui|hemipenta)?hydrate|\w+ solvate)\b")
#: Counter-ions and esters, which are dropped from the end of a name.
_SALTS = frozenset(
    """acetate acetonide aspartate axetil benzathine benzoate besilate besylate bisulfate bitartrate bromide
    butyrate calcium camsylate carbonate chloride cilexetil citrate cypionate decanoate diacetate dihydrochloride
    dimaleate dimeglumine dimesylate dinitrate diphosphate dipotassium dipropionate disodium ditosylate edisylate
    enanthate epolamine erbumine esylate etabonate etexilate ethylsuccinate fumarate furoate gluconate hbr hcl
    hemifumarate hexacetonide hippurate hyclate hydrobromide hydrochloride kamedoxomil lactate lactobionate lauroxil
    lysine magnesium malate maleate medoxomil meglumine mesylate methylbromide methylsulfate mofetil
    monohydrochloride mononitrate monosodium napsylate nitrate olamine oxalate palmitate pamoate phosphate pidolate
    pivalate polistirex potassium propanediol propionate propylene proxetil saccharate sodium stearate strontium
    succinate sulfate tannate tartrate tosylate trifenatate trihydrochloride trisodium tromethamine undecanoate
    valerate xinafoate zinc""".split()
)
#: A name that starts with one of these keeps its salt, which identifies the drug, as in potassium chloride.
_CATIONS = frozenset(
    """aluminum ammonium barium benzalkonium benzethonium benzyl bismuth calcium chromic copper cupric dimethyl
    diroximel ethyl ferric ferrous gallium lanthanum magnesium manganese methyl monomethyl potassium selenium silver
    sodium stannous strontium zinc""".split()
)
_SYNONYMS = {
    "alendronic acid": "alendronate",
    "clavulanic acid": "clavulanate",
    "divalproex": "valproate",
    "human insulin": "insulin human",
    "mycophenolic acid": "mycophenolate",
    "salbutamol": "albuterol",
    "paracetamol": "acetaminophen",
    "sennosides a and b": "sennosides",
    "valproic acid": "valproate",
}
# A qualifier follows a comma or is in parentheses. A biosimilar's suffix is four letters, as in adalimumab-atto.
_QUALIFIER = re.compile(r", .*| \(.*\)|(?:(?<=mab)|(?<=stim)|(?<=cept)|(?<=alfa)|(?<=glargine)|(?<=lispro))-[a-z]{4}$")


@cache
def normalize_ingredient(substance: str) -> str:
    """Return the ingredient of `substance`, in lower case and without its salt, hydrate or qualifiers."""
    name = " ".join(substance.lower().replace(".", "").split())
    if re.match(r"influenza [ab] virus", name):
        # The strains change every season.
        return "influenza vaccine"
    words = _HYDRATE.sub("", _QUALIFIER.sub("", name)).split() or name.split()
    while len(words) > 1 and words[-1] in _SALTS and words[0] not in _CATIONS:
        words.pop()
    name = " ".join(words)
    return _SYNONYMS.get(name, name)
