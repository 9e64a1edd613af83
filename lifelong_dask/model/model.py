"""A learned prior with everything that it takes to use it on raw columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.table import Column, Table
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.errors import InputError
from lifelong_dask.families.base import Family, Prediction
from lifelong_dask.methods.base import Prior, Settings, States
from lifelong_dask.methods.registry import prior_of, settings_of
from lifelong_dask.model.calibration import calibrated
from lifelong_dask.model.known import KnownTasks
from lifelong_dask.numerics.arrays import Floats, Texts
from lifelong_dask.phrases import listing
from lifelong_dask.records.prior import Calibration, Choice, Form, ModelRecord

_STORED_AS_THEY_ARE = ("tasks", "rows", "notes", "choice", "calibration", "certificate", "origin")


class Weight(TypedDict):
    term: str
    shared: float
    between_tasks: float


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
    known: KnownTasks
    form: Form = field(default_factory=Form)
    notes: tuple[str, ...] = ()
    choice: Choice | None = None
    calibration: Calibration | None = None
    perceptron_start: Floats | None = None
    certificate: dict[str, Any] | None = None
    # The fingerprint of the training data and of what was asked for, so that a refit can be skipped.
    origin: str | None = None

    @property
    def method(self) -> str:
        return str(self.settings)

    @property
    def family(self) -> Family:
        return self.prior.family or self.encoding.recipe.family

    @property
    def curved_columns(self) -> list[str]:
        return [self.encoding.term_names[column] for column in self.prior.summary().curved]

    @property
    def warnings(self) -> list[str]:
        """The notes on the data, and one on the solver if it did not converge."""
        ending = self.prior.convergence
        failed = [f"{self.method} did not converge: {ending.reason}."] if ending and not ending.converged else []
        return [*self.notes, *failed]

    @property
    def has_uncertainty(self) -> bool:
        return self.calibration is not None or self.prior.family is not None

    def check_labels(self, labels: Column, where: Callable[[int], str]) -> None:
        if not (classes := self.encoding.recipe.classes):
            return
        values = labels.decoded()
        if (strange := (values != classes[0]) & (values != classes[1]) & ~labels.missing).any():
            row = int(strange.argmax())
            raise InputError(
                f"{where(row)}: the label {str(values[row])!r} is not one of the prior's, {listing(classes)}."
            )

    def weights(self) -> list[Weight]:
        names = [*self.encoding.term_names, "(intercept)"]
        rows = zip(names, self.weight_means.tolist(), self.weight_deviations.tolist(), strict=True)
        return [{"term": name, "shared": mean, "between_tasks": spread} for name, mean, spread in rows]

    def observe(self, table: Table) -> "Model":
        """A model that also knows these labelled rows, of new or known tasks. The prior stays as it is."""
        if not len(table):
            return self
        batch = self.encoding.batch(table)
        parts = [
            self.prior.update(self.known.states_of(table.tasks[first:last], self.prior), batch.between(first, last))
            for first, last in batch.spans()
        ]
        return replace(self, known=self.known.updated(table.tasks, type(parts[0]).concatenate(parts)))

    def predict(self, tasks: Column, columns: Mapping[str, Column]) -> Prediction:
        """For rows in any order, each from what is known of its task."""
        order = np.argsort(tasks.values, kind="stable")
        sizes = np.bincount(tasks.values, minlength=len(tasks.labels))
        batch = Batch.of_rows(self.encoding.unlabelled(columns, len(order)).take(order), sizes)
        parts = [
            self.predict_from(self.known.states_of(tasks.labels[first:last], self.prior), batch.between(first, last))
            for first, last in batch.spans()
        ]
        return Prediction.concatenate(parts).take(np.argsort(order))

    def predict_from(self, states: States, query: Batch) -> Prediction:
        """With calibrated uncertainty, where the method has none of its own."""
        prediction = self.prior.predict(states, query)
        if self.calibration is None:
            return prediction
        return calibrated(self.calibration, self.family, prediction.score, np.repeat(states.sizes, query.sizes))

    def predict_after(self, support: Batch, query: Batch) -> Prediction:
        """For two batches of the same new tasks."""
        pairs = ((support.between(*span), query.between(*span)) for span in support.spans())
        return Prediction.concatenate([self.predict_from(self.prior.adapt(shown), asked) for shown, asked in pairs])

    def task_coefficients(self) -> pd.DataFrame:
        """A row for each known task, in the user's units."""
        values = np.column_stack(self.encoding.coefficients(self.known.states.weights))
        tasks = pd.Index(self.known.ids.tolist(), name=self.form.task_column)
        return pd.DataFrame(values, tasks, [*self.encoding.term_names, "(intercept)"])

    def interval(self, prediction: Prediction, level: float) -> tuple[Floats, Floats] | None:
        """In the user's units. None if the method or the family has no intervals."""
        check_level(level)
        lower, upper = (self.family.quantile(prediction, (1 + side * level) / 2) for side in (-1, 1))
        return None if lower is None or upper is None else (self.encoding.decode(lower), self.encoding.decode(upper))

    def to_record(self) -> ModelRecord:
        return ModelRecord(
            encoding=self.encoding,
            settings={"method": self.settings.method} | self.settings.values,
            prior=self.prior.to_record(),
            weight_means=self.weight_means.tolist(),
            weight_deviations=self.weight_deviations.tolist(),
            perceptron_start=None if self.perceptron_start is None else self.perceptron_start.tolist(),
            **{name: getattr(self, name) for name in _STORED_AS_THEY_ARE},
            **dict(self.form),
        )

    @staticmethod
    def from_record(record: ModelRecord) -> "Model":
        prior = prior_of(record.prior)
        return Model(
            encoding=Encoding.model_validate(record.encoding.model_dump()),
            settings=settings_of(**cast(Any, record.settings)),
            prior=prior,
            weight_means=np.array(record.weight_means),
            weight_deviations=np.array(record.weight_deviations),
            known=KnownTasks.none(prior),
            form=Form(**{name: getattr(record, name) for name in Form.model_fields}),
            perceptron_start=None if record.perceptron_start is None else np.array(record.perceptron_start),
            **{name: getattr(record, name) for name in _STORED_AS_THEY_ARE},
        )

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
