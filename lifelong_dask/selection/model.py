"""A learned prior with everything that it takes to use it on raw columns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lifelong_dask.core.arrays import Floats, Ints, Texts, owners_of
from lifelong_dask.core.block import Block
from lifelong_dask.core.table import Column
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.errors import InputError
from lifelong_dask.methods.base import Adapted, Prediction, Prior, Settings
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.methods.registry import describe
from lifelong_dask.phrases import listing
from lifelong_dask.selection.calibration import Calibration
from lifelong_dask.selection.tuning import Choice


@dataclass(frozen=True)
class Model:
    encoding: Encoding
    settings: Settings
    prior: Prior
    tasks: int
    rows: int
    # The mean and deviation of the training tasks' coefficients, intercept last, in the user's units.
    weight_means: Floats
    weight_deviations: Floats
    task_column: str = "task"
    # As in the schema of the training files.
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    # For an estimator: all columns of the X that it was fitted on, whether those had names, and its labels' dtype.
    inputs: tuple[str, ...] = ()
    named_inputs: bool = True
    label_type: str | None = None
    notes: tuple[str, ...] = ()
    choice: Choice | None = None
    calibration: Calibration | None = None
    perceptron_start: Floats | None = None
    certificate: dict[str, Any] | None = None
    # The fingerprint of the training data and of what was asked for, so that a refit can be skipped.
    origin: str | None = None

    @property
    def method(self) -> str:
        return describe(self.settings)

    @property
    def classification(self) -> bool:
        return self.encoding.recipe.classes is not None

    @property
    def curved_columns(self) -> list[str]:
        columns = self.prior.curves.columns if isinstance(self.prior, GaussianPrior) else ()
        return [self.encoding.term_names[column] for column in columns]

    @property
    def warnings(self) -> list[str]:
        """The notes on the data, and one on the solver if it did not converge."""
        ending = self.prior.convergence
        failed = [f"{self.method} did not converge: {ending.reason}."] if ending and not ending.converged else []
        return [*self.notes, *failed]

    @property
    def has_uncertainty(self) -> bool:
        return self.calibration is not None or isinstance(self.prior, GaussianPrior)

    def check_labels(self, labels: Column, where: Callable[[int], str]) -> None:
        if not (classes := self.encoding.recipe.classes):
            return
        values = labels.decoded()
        if (strange := (values != classes[0]) & (values != classes[1]) & ~labels.missing).any():
            row = int(strange.argmax())
            raise InputError(
                f"{where(row)}: the label {str(values[row])!r} is not one of the prior's, {listing(classes)}."
            )

    def weights(self) -> list[dict[str, Any]]:
        names = [*self.encoding.term_names, "(intercept)"]
        rows = zip(names, self.weight_means.tolist(), self.weight_deviations.tolist(), strict=True)
        return [{"term": name, "shared": mean, "between_tasks": spread} for name, mean, spread in rows]

    def complete(self, models: Adapted, support_sizes: Ints, query: Block) -> Prediction:
        """The models' predictions, with calibrated uncertainty where the method has none of its own."""
        prediction = models.predict(query)
        if self.calibration is None:
            return prediction
        return self.calibration.apply(prediction.score, support_sizes[owners_of(query.sizes)], self.classification)

    def predict(self, support: Block, query: Block) -> Prediction:
        """For two blocks of the same tasks."""
        pairs = [(support.between(*span), query.between(*span)) for span in support.spans()]
        return Prediction.concatenate([self.complete(self.prior.adapt(s), s.sizes, q) for s, q in pairs])

    def coefficient_frame(self, tasks: Iterable[str], weights: Floats) -> pd.DataFrame:
        values = np.column_stack(self.encoding.coefficients(weights))
        return pd.DataFrame(values, pd.Index(tasks, name=self.task_column), [*self.encoding.term_names, "(intercept)"])

    def interval(self, prediction: Prediction, level: float) -> tuple[Floats, Floats] | None:
        check_level(level)
        if prediction.scale is None or prediction.freedom is None:
            return None
        freedoms, places = np.unique(prediction.freedom, return_inverse=True)
        reach = prediction.scale * stdtrit(freedoms, (1 + level) / 2)[places]
        return self.encoding.decode(prediction.score - reach), self.encoding.decode(prediction.score + reach)

    def unfamiliar(self, columns: Mapping[str, Column]) -> dict[tuple[str, str | None], int]:
        """Rows by (column, unseen category), and by (column, None) where a value is missing."""
        counts: dict[tuple[str, str | None], int] = {}
        for feature in self.encoding.features:
            column = columns[feature.name]
            if missing := int(column.missing.sum()):
                counts[feature.name, None] = missing
            if feature.kind == "text":
                labels: Texts = column.labels
                tally = np.bincount(column.values + 1, minlength=len(labels) + 1)[1:]
                known = set(feature.levels)
                counts |= {
                    (feature.name, a): int(n) for a, n in zip(labels, tally, strict=True) if n and a not in known
                }
        return counts


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level of an interval must lie between 0 and 1, not {level:g}.")
