"""An encoding as priors and runs store it."""

from typing import Literal

from lifelong_dask.records.base import ColumnKind, Record


class Term(Record):
    """(raw − centre) × factor, where raw is a number, or 1 for a category or for a missing value."""

    role: Literal["value", "level", "missing"]
    level: str | None = None
    # In training. The mean also stands in for a missing number and for an unseen category.
    mean: float
    spread: float
    continuous: bool = False
    centre: float = 0.0
    factor: float = 1.0


class FeatureRecord(Record):
    name: str
    kind: ColumnKind
    terms: tuple[Term, ...]
    levels: tuple[str, ...] = ()


class RecipeRecord(Record):
    target: str
    features: tuple[str, ...]
    # For classification, the negative and the positive label.
    classes: tuple[str, str] | tuple[float, float] | None = None
    standardize: bool = True
    intercept: bool = True
    # Divides the target when nothing is standardised.
    target_scale: float = 1.0


class EncodingRecord(Record):
    recipe: RecipeRecord
    features: tuple[FeatureRecord, ...]
    target: FeatureRecord
