"""What the text of one cell says."""

from __future__ import annotations

import re

from probcdm.data.labels import loosely

WRONG, BLANK, RIGHT, OTHER = -1, 0, 1, 2

MISSING_MARKS = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none", ".", "-", "--", "?"}
MISSING_MARKS |= {"\N{EN DASH}", "\N{EM DASH}", "#null!"}
TICKS = "\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{WHITE HEAVY CHECK MARK}\N{BALLOT BOX WITH CHECK}\N{SQUARE ROOT}"
CROSSES = "\N{BALLOT X}\N{HEAVY BALLOT X}\N{CROSS MARK}\N{MULTIPLICATION SIGN}\N{HEAVY MULTIPLICATION X}"
MARKS: dict[str | float, int] = dict.fromkeys(MISSING_MARKS, BLANK)
MARKS |= dict.fromkeys([1, "true", "yes", "correct", "right", "wahr", "vrai", "verdadero", *TICKS], RIGHT)
MARKS |= dict.fromkeys([0, "false", "no", "incorrect", "wrong", "falsch", "faux", "falso", *CROSSES], WRONG)
DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")


def value(text: str) -> str | float:
    """9, 9.0 and 9,0 are one value, and so are A and a."""
    text = text.strip().lower() if text.isascii() else loosely(text).rstrip("\N{VARIATION SELECTOR-16}")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def mark(text: str) -> int:
    """RIGHT, WRONG, BLANK or OTHER. Of marks such as "1.00 / 1", full marks are right and none are wrong."""
    got, slash, most = text.partition("/")
    if slash and isinstance(full := value(most), float) and full > 0:
        return {full: RIGHT, 0: WRONG, "--": BLANK, "-": BLANK, "": BLANK}.get(value(got), OTHER)
    return MARKS.get(value(text), OTHER)


def members(text: str) -> list[str] | None:
    """The members of a list such as ``[3, 7]`` or ``['add', 'carry']``, or None if it is no list."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    found = re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))""", text[1:-1])
    return [name for groups in found if (name := "".join(groups).strip())]
