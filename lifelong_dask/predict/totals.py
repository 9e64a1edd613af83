"""Totals of rows, with prediction intervals from joint draws. Sums over any runs of tasks add up to the same totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Texts
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import id_parts, joined_ids
from lifelong_dask.models.prediction.predictive import check_level
from lifelong_dask.predict.forecast.gains import gains
from lifelong_dask.predict.model import Model

DRAWS = Draws(1_000, 0)
_ROWS_AT_ONCE = 2_000


@dataclass(frozen=True)
class Sums:
    keys: Texts
    # Of shape (keys, outputs, 1 + draws): the mean, and then each draw. For classes, an output counts the rows of one.
    # With a second plan, a second output is the difference from that.
    values: Floats

    @staticmethod
    def of(
        model: Model,
        tasks: Column,
        columns: Mapping[str, Column],
        keys: Column,
        other: Mapping[str, Column] | None = None,
    ) -> "Sums":
        """`keys` says which total each row belongs to. `other` has the same rows under another plan."""
        if not model.has_uncertainty:
            raise InputError(
                f"{model.method} gives no prediction intervals, so it gives no totals. Fit with pl-f or auto."
            )
        values = np.zeros((len(keys.labels), len(model.class_names) or (2 if other else 1), 1 + DRAWS.number))
        sizes = np.bincount(tasks.values)
        runs = ((np.cumsum(sizes) - sizes) // _ROWS_AT_ONCE)[tasks.values]
        for rows in pd.Series(runs).groupby(runs).indices.values():
            some, given = tasks.take(rows).compact(), {name: each.take(rows) for name, each in columns.items()}
            predictive = model.predict(some, given)
            drawn = np.asarray(predictive.sample(DRAWS))
            found, indices = np.unique(keys.values[rows], return_inverse=True)
            adding = scipy.sparse.csr_array((np.ones(len(rows)), (indices, np.arange(len(rows)))))
            if predictive.probabilities is None:
                values[found, 0] += adding @ np.column_stack([predictive.mean, drawn])
            if other:
                instead = {name: each.take(rows) for name, each in other.items()}
                values[found, 1] += adding @ gains(model, some, given, instead, DRAWS)
            for index, chances in enumerate(() if predictive.probabilities is None else predictive.probabilities.T):
                values[found, index] += adding @ np.column_stack([chances, drawn == index])
        return Sums(keys.labels, values)

    def __add__(self, other: "Sums") -> "Sums":
        indices, keys = pd.factorize(np.concatenate([self.keys, other.keys]))
        values = np.zeros((len(keys), *self.values.shape[1:]))
        values[indices[: len(self.keys)]] = self.values
        values[indices[len(self.keys) :]] += other.values
        return Sums(keys, values)

    def frame(self, model: Model, by: pd.DataFrame, level: float, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """`by` has a row for each key. With classes, each total has a row for each class."""
        check_level(level)
        outputs = self.values[:, : len(model.class_names) or 1]
        means, draws = outputs[..., 0], outputs[..., 1:]
        levels = {"lower": (1 - level) / 2, "upper": (1 + level) / 2} | {f"q{each:.10g}": each for each in quantiles}
        recipe = model.encoding.recipe
        ends = np.quantile(draws, list(levels.values()), axis=-1, method="inverted_cdf")
        if not recipe.classes:
            # Over many rows, a small gap between each mean and the mean of its quantiles would outgrow the interval.
            ends = model.family.possible(ends + means - draws.mean(axis=-1))
            ends = np.maximum(ends, 0.0) if recipe.nonnegative or model.family.link == "log" else ends
        added = {recipe.target: np.tile(model.class_names, len(by))} if recipe.classes else {}
        added |= {"prediction": means.ravel()} | {name: each.ravel() for name, each in zip(levels, ends, strict=True)}
        added |= self.differences(level) if outputs.shape != self.values.shape else {}
        if clash := [name for name in added if name in by]:
            raise InputError(f"The column {clash[0]!r} has the name of one that a total adds. Rename it.")
        return by.iloc[np.repeat(np.arange(len(by)), means.shape[1])].reset_index(drop=True).assign(**added)

    def differences(self, level: float) -> dict[str, Floats]:
        """The interval reaches the difference of the predictions, also where the estimates put that in doubt."""
        mean = self.values[:, 1, 0]
        lower, upper = np.quantile(self.values[:, 1, 1:], [(1 - level) / 2, (1 + level) / 2], axis=1)
        return {
            "difference": mean,
            "difference_lower": np.minimum(lower, mean),
            "difference_upper": np.maximum(upper, mean),
        }


def total_keys(texts: Sequence[pa.Array], rows: int) -> Column:
    """From the columns that the totals are by. The dot lets a value be empty."""
    parts = [pc.utf8_replace_slice(text.fill_null(""), 0, 0, ".") for text in texts]
    return Column.of_text(joined_ids(parts) if parts else pa.repeat(".", rows))


def totals_frame(model: Model, sums: Sums, by: Sequence[str], level: float, quantiles: Sequence[float]) -> pd.DataFrame:
    """Of sums over `total_keys`, in the order of the columns. One that holds whole numbers is given as such."""
    keys = pd.DataFrame([[part[1:] for part in parts[: len(by)]] for parts in id_parts(sums.keys)], columns=list(by))
    keys = keys.astype({name: "int64" for name in by if keys[name].str.fullmatch(r"0|-?[1-9]\d{0,17}").all()})
    frame = sums.frame(model, keys, level, quantiles)
    return frame.sort_values(list(by), kind="stable", ignore_index=True)
