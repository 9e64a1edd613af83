"""What kind of target a table has: its classes, and the family that it gets unless one is chosen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_CLASSES
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.base import FamilyName, TaskKind
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.spelling import lookalikes
from lifelong_dask.data.families.registry import FAMILIES
from lifelong_dask.data.summary import ColumnSummary
from lifelong_dask.data.table import Table

Classes = tuple[str, ...] | tuple[float, ...]


def target_kind(schema: Schema, target: ColumnSummary) -> TaskKind:
    """Text is classes, as are numbers with two values unless the user said otherwise."""
    name, roles = schema.target, schema.roles
    kind = FAMILIES[roles.family].kind if roles.family else schema.kind
    if roles.family and schema.kind not in (None, kind) and len(target.values) != 2 and target.kind == "text":
        raise InputError(f"The family {roles.family} is for {kind}, and the target {name!r} holds class labels.")
    kind = kind or ("classification" if roles.classes else "regression" if roles.size else None)
    if not target.present:
        raise InputError(f"The target {name!r} has no values.")
    if target.kind == "date":
        raise InputError(f"The target {name!r} holds dates; it must hold numbers or class labels.")
    if target.kind == "number":
        return kind or ("classification" if len(target.values) == 2 else "regression")
    labels = sorted(target.counts or ())
    if not 0 < len(labels) <= MAX_CLASSES:
        raise InputError(
            f"The target {name!r} holds over {MAX_CLASSES} different words. Regression needs numbers, and "
            f"classification at most {MAX_CLASSES} classes."
        )
    if kind == "regression" or len(labels) == 1:
        hint = f" If the other is spelled like a missing value, add --categorical {name!r}." if len(labels) == 1 else ""
        raise InputError(
            f"The target {name!r} holds {listing(labels, 6)}. Regression needs numbers, and classification more "
            f"than one class.{hint}"
        )
    return "classification"


def target_classes(schema: Schema, target: ColumnSummary, distinct: Callable[[], Floats]) -> Classes | None:
    """The labels in the order of their codes, or None for regression."""
    name, roles = schema.target, schema.roles
    if target_kind(schema, target) == "regression":
        return None
    found: list[Any] = sorted(target.counts or ()) or (
        list(target.values) if len(target.values) < 3 else distinct().tolist()
    )
    if target.kind == "number" and len(found) > 2 and not roles.classes and any(value % 1 for value in found):
        raise InputError(f"The target {name!r} is continuous, and classification needs class labels.")
    if len(found) > MAX_CLASSES:
        raise InputError(f"The target {name!r} has more than {MAX_CLASSES} classes, which is the limit.")
    if len(found) > 2 and target.kind == "text" and not roles.classes and (alike := lookalikes(found)):
        raise InputError(
            f"The target {name!r} has labels that look alike: {listing(alike, 6)}. Spell each class in one way, or "
            "if they are different classes, list all with --classes."
        )
    if roles.classes:
        try:
            listed: list[Any] = [float(label) if target.kind == "number" else label for label in roles.classes]
        except ValueError:
            raise InputError(
                f"The target {name!r} holds numbers, but --classes lists {listing(roles.classes)}."
            ) from None
        if len(set(listed)) < len(listed) or set(found) - set(listed):
            raise InputError(f"--classes must list each label of {name!r} once. It holds {listing(found)}.")
        # Of two unordered classes, the positive one is that which sorts last.
        found = listed if roles.family == "ordinal" else sorted(listed)
    if len(found) < 2:
        raise InputError(f"Classification needs more than one class, but the target {name!r} has only one value.")
    if roles.family == "binary" and len(found) > 2:
        raise InputError(f"The family binary needs exactly two labels, but the target {name!r} has {len(found)}.")
    if roles.family == "ordinal" and target.kind == "text" and not roles.classes:
        raise InputError(
            f"The family ordinal needs the order of the labels of {name!r}: {listing(found)}. Give it with "
            "--classes A,B,C, or in Python make the target an ordered categorical."
        )
    return tuple(found)


def usual_family(schema: Schema, classes: Classes | None, distinct: Callable[[], Floats]) -> FamilyName | None:
    """None stands for gaussian, or for two classes binary."""
    roles = schema.roles
    name = roles.family
    if roles.trials or name == "binomial":
        if not roles.trials or classes or roles.censored or name not in (None, "binomial"):
            raise InputError(
                "--trials goes with the family binomial, whose target is an uncensored count of successes."
            )
        name = "binomial"
    if name is None and classes and len(classes) > 2:
        name = "multiclass"
    if name is None and roles.exposure and not classes:
        name = "positive" if (distinct() % 1).any() else "count"
    if roles.exposure and FAMILIES[name or "binary"].link != "log":
        raise InputError(f"An exposure goes with the families count and positive, and not with {name or 'classes'}.")
    return None if name in ("gaussian", "binary") else name


def distinct_targets(table: Table, target: str) -> Floats:
    """The distinct numbers in order, or more than `MAX_CLASSES` of them."""
    return np.unique(table.labelled(target).columns[target].values)[: MAX_CLASSES + 1]
