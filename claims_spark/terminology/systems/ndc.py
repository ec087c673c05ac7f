"""The US National Drug Code, in the 11 digits that claims use: 5 of the labeler, 4 of the product, 2 of the package."""

import re

from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY
from claims_spark.terminology.systems.base import CodeSystem

_SEGMENT_DIGITS = (5, 4, 2)
_DIGITS = sum(_SEGMENT_DIGITS)


def _pad_ten_digits(digits: str) -> str | None:
    """Restore the zero of the labeler, the product or the package, if the listed readings are all the same drug."""
    readings = [f"{digits[:index]}0{digits[index:]}" for index in (0, 5, 9)]
    listed = [code for code in readings if BUILT_IN_DIRECTORY.get_ingredients(code)]
    drugs = {tuple(BUILT_IN_DIRECTORY.get_ingredients(code)) for code in listed}
    return listed[0] if len(drugs) == 1 else None


class Ndc(CodeSystem):
    name = "ndc"
    display_name = "NDC"

    def normalize(self, raw_code: str) -> str | None:
        """Zero-pad each dash-separated segment. Without dashes, ten digits are looked up in the directory."""
        raw_code = raw_code.removesuffix(".0")
        if re.fullmatch(r"[0\- ]+|9{11}", raw_code):
            return ""
        if re.fullmatch(r"\d{1,5}[- ]\d{1,4}([- ]\d{1,2})?", raw_code):
            segments = re.split("[- ]", raw_code)
            padded = [segment.zfill(digits) for segment, digits in zip(segments, _SEGMENT_DIGITS, strict=False)]
            # Without a package segment the dash stays, to distinguish the code from one that lost two zeros.
            return "".join(padded) if len(padded) == len(_SEGMENT_DIGITS) else "-".join(padded)
        if not raw_code.isdecimal() or len(raw_code) > _DIGITS:
            return None
        # In ten digits only a four-digit labeler starts with 0. Any other may lack the product's zero or the package's.
        if len(raw_code) == _DIGITS - 1 and not raw_code.startswith("0"):
            return _pad_ten_digits(raw_code)
        return raw_code.zfill(_DIGITS)

    def get_description(self, code: str) -> str | None:
        return " / ".join(BUILT_IN_DIRECTORY.get_ingredients(code)) or None

    def has_code(self, code: str) -> bool:
        # The length is tested first, so that a code of another system does not load the directory.
        return len(code) >= _DIGITS - 1 and bool(BUILT_IN_DIRECTORY.get_ingredients(code))
