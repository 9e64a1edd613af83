"""Numbers as people write them: either decimal mark, grouped digits, currency, percent, accounting minus."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.numerics.arrays import Floats, Mask

MARKS = (".", ",")
_GAP = r"[ '’\x{a0}\x{202f}\x{2009}]"
_CURRENCY = r"(?:[$€£¥₹]|USD|EUR|GBP|CHF)"
_DRESSING = [(r"^\((.*)\)$", r"-\1"), (r"^([\d.,]*\d)-$", r"-\1"), (rf"{_GAP}*%$", "e-2"), (r"^\+", ""), (r"^'", "")]


def matches(text: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def plain_numbers(text: pa.Array) -> Floats | None:
    """The fast path: every cell is empty or as a program would print it."""
    try:
        # A cast that fails costs ten times one that works, so the first cells are tried alone.
        text[:100].cast(pa.float64())
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def read_numbers(text: pa.Array) -> dict[str, Floats]:
    """Each cell's value under each decimal mark; NaN where it is no number under that mark."""
    text = _without_unit(pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-"))
    for pattern, replacement in _DRESSING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return {mark: _read(text, mark, group) for mark, group in (MARKS, MARKS[::-1])}


def _without_unit(text: pa.Array) -> pa.Array:
    """A unit or a currency is dropped only if it is the same on every number, so 1.2 M beside 950000 is a fault."""
    currencies = pc.extract_regex(text, f"(?P<sign>{_CURRENCY})").drop_null().field("sign")
    if len(currencies):
        usual = pc.mode(pc.dictionary_encode(currencies).indices)[0]["mode"].as_py()
        sign = re.escape(pc.unique(currencies)[usual].as_py())
        return pc.replace_substring_regex(text, rf"^([(+-]?){_GAP}?{sign}{_GAP}*|{_GAP}*{sign}$", r"\1")
    units = pc.extract_regex(text, r"^[-+\d.,]*\d (?P<unit>[^\d\s]{1,8})$").drop_null().field("unit")
    if not len(units) or len(units) < matches(text, r"\d").sum() or len(pc.unique(units)) > 1:
        return text
    return pc.replace_substring(text, f" {units[0].as_py()}", "")


def _read(text: pa.Array, mark: str, group: str) -> Floats:
    # Indian grouping has pairs before the last three digits.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}]|{_GAP})\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"
    valid = matches(text, rf"^-?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))$")
    bare = pc.replace_substring_regex(text.filter(pa.array(valid)), rf"[{group}]|{_GAP}", "")
    values = np.full(len(text), np.nan)
    values[valid] = pc.replace_substring(bare, mark, ".").cast(pa.float64()).to_numpy()
    return values
