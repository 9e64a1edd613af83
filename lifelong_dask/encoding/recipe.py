"""What is fixed about an encoding before anything is learned: the columns, the target and the options."""

import math
import re
from collections.abc import Sequence

from lifelong_dask.data.limits import MAX_CATEGORIES
from lifelong_dask.data.summary import ColumnSummary, Summary
from lifelong_dask.data.table import plain_name
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.families.base import Family
from lifelong_dask.families.binary import Binary
from lifelong_dask.families.gaussian import Gaussian
from lifelong_dask.phrases import listing
from lifelong_dask.records.base import TaskKind
from lifelong_dask.records.encoding import RecipeRecord
from lifelong_dask.records.schema import Schema

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^(row ?(names?|number)?|unnamed.*)$)|[a-z]I[Dd]$")
_FEWEST_ROWS_FOR_ID = 20


class Recipe(RecipeRecord):
    @staticmethod
    def of(
        schema: Schema, summary: Summary, features: Sequence[str] | None = None, kind: TaskKind | None = None
    ) -> tuple["Recipe", list[str]]:
        """The recipe for a table, with a note on each column that it leaves out. `features` picks some columns."""
        names = tuple(schema.features)
        notes: list[str] = []
        if features is not None:
            names = tuple(dict.fromkeys(_spelled(name, names) for name in features))
        elif not schema.listed:
            names, notes = without_row_ids(summary, names)
        classes = target_classes(schema.target, summary.columns[schema.target], kind or schema.kind)
        return Recipe(target=schema.target, features=names, classes=classes), notes

    @property
    def family(self) -> Family:
        return Gaussian() if self.classes is None else Binary()


def _spelled(name: str, features: Sequence[str]) -> str:
    known = {plain_name(own): own for own in features}
    if plain_name(name) not in known:
        raise unknown("feature", name, features)
    return name if name in features else known[plain_name(name)]


def target_classes(
    name: str, target: ColumnSummary, kind: TaskKind | None
) -> tuple[str, str] | tuple[float, float] | None:
    """The two labels, or None for regression. A target with two values is a class unless `kind` says not."""
    if not target.present:
        raise InputError(f"The target {name!r} has no values.")
    if target.kind == "date":
        raise InputError(f"The target {name!r} holds dates; it must hold numbers or two class labels.")
    if target.kind == "text":
        labels = sorted(target.counts or ())
        if len(labels) == 2 and kind != "regression":
            return labels[0], labels[1]
        found = listing(labels, 6) or f"over {MAX_CATEGORIES} different words"
        hint = f" If the other is spelled like a missing value, add --categorical {name!r}." * (len(labels) == 1)
        raise InputError(
            f"The target {name!r} holds {found}. Regression needs numbers, and classification exactly two labels.{hint}"
        )
    if len(target.values) == 2 and kind != "regression":
        return target.values[0], target.values[1]
    if kind == "classification":
        found = "only one value" if len(target.values) == 1 else "more than two values"
        raise InputError(f"Classification needs exactly two labels, but the target {name!r} has {found}.")
    return None


def without_row_ids(summary: Summary, names: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """The columns that do not look like a row id, and a note on each that does."""
    ids = [name for name in names if _is_row_id(name, summary.columns[name])]
    notes = [f"Column {name!r} looks like a row id and is left out. List it as a feature to use it." for name in ids]
    return tuple(name for name in names if name not in ids), notes


def _is_row_id(name: str, column: ColumnSummary) -> bool:
    if not column.unique_in_tasks or column.present < _FEWEST_ROWS_FOR_ID:
        return False
    if column.kind == "text":
        return column.counts is None or len(column.counts) > 0.9 * column.present
    span = column.values[-1] - column.values[0] + 1
    consecutive = span == column.present and math.isclose(column.deviation**2, (span**2 - 1) / 12)
    return consecutive or bool(_ID_NAME.search(name))
