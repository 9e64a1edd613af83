"""A learned prior with everything that it takes to use it on raw columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import WIDE
from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, Texts
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.numerics.threads import lazy, part_by_part
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.inference import ClosedRows, Estimate, MixedTable, Shape
from lifelong_dask.core.records.prior import (
    Choice,
    Form,
    IntervalCalibration,
    ModelRecord,
    ReferenceScores,
    ScoreCalibration,
    SharedShare,
    Shock,
    ValidationLoss,
)
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.novelty import Surprises, surprises
from lifelong_dask.data.encoding.roles import time_text, usable_rows
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.panel.lives import Lives
from lifelong_dask.data.panel.target_range import UNBOUNDED, Range, widened
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.base import Prior, PriorSummary, Settings
from lifelong_dask.models.ensemble.prior import EnsembleStates, prior_of
from lifelong_dask.models.ensemble.settings import settings_of
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import SCORES, Score, proper_loss
from lifelong_dask.models.states import States
from lifelong_dask.predict.censoring import filled
from lifelong_dask.predict.dependence import joint_ranks, shock_moves
from lifelong_dask.predict.known_tasks import KnownTasks

# A category that is not known is tried with so many of its commonest levels.
_MOST_TRIED_LEVELS = 8
_ABSENT_LEADS = "The rows lack {}, whose history the model forecasts from. Without it the intervals are wider."


class Weight(TypedDict):
    term: str
    shared: float
    between_tasks: float
    # With several classes, the one whose log odds it moves.
    label: NotRequired[str | float]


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
    calibration: ScoreCalibration | None = None
    perceptron_start: Floats | None = None
    certificate: dict[str, Any] | None = None
    # The fingerprint of the training data and of what was asked for, so that a refit can be skipped.
    origin: str | None = None
    interval_calibration: IntervalCalibration | None = None
    inverse_temperature: float = 1.0
    validation_loss: ValidationLoss | None = None
    files: tuple[str, ...] = ()
    reference_scores: ReferenceScores | None = None
    options: dict[str, Any] | None = None
    keeps_rows: bool = False
    knots: dict[str, tuple[float, ...]] = field(default_factory=dict)
    dependence: tuple[SharedShare, ...] | None = None
    shocks: tuple[Shock, ...] = ()
    estimates: tuple[Estimate, ...] | None = None
    shapes: tuple[Shape, ...] = ()
    closed_rows: ClosedRows | None = None
    mixed_table: MixedTable | None = None
    target_range: Range = UNBOUNDED
    # With a key: the sorted hashes of the known tasks' rows.
    seen: Keys = field(default_factory=lambda: np.empty(0, dtype=np.uint64))
    # The task and the value of each outlying training target. Whoever holds the rows words a note from them.
    outliers: tuple[tuple[str, float], ...] = ()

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
        return self.calibration is not None or self.prior.has_uncertainty

    @property
    def term_names(self) -> list[str]:
        """The encoded columns and then the intercept."""
        return [*self.encoding.term_names, "(intercept)"]

    @property
    def output_labels(self) -> Sequence[str | float]:
        """With several linear predictors, the class of each."""
        return self.encoding.recipe.classes or () if self.family.outputs > 1 else ()

    @property
    def class_names(self) -> list[str]:
        """The labels as text, in the order of their codes."""
        return [label if isinstance(label, str) else f"{label:.15g}" for label in self.encoding.recipe.classes or ()]

    def weights(self) -> list[Weight]:
        rows = []
        pairs = zip(
            np.atleast_2d(self.weight_means).tolist(), np.atleast_2d(self.weight_deviations).tolist(), strict=True
        )
        for output, pair in enumerate(pairs):
            for name, mean, spread in zip(self.term_names, *pair, strict=True):
                row: Weight = {"term": name, "shared": mean, "between_tasks": spread}
                if self.output_labels:
                    row["label"] = self.output_labels[output]
                rows.append(row)
        return rows

    def observe(self, table: Table) -> "Model":
        """A model that also knows these labelled rows, of new or known tasks. The prior stays as it is."""
        recipe = self.encoding.recipe
        table = usable_rows(table, recipe.target, recipe.roles)
        if not len(table):
            return self
        spans = self.encoding.batch(table).spans(small=True)
        # Wide states are where a fit's memory peaks, and each thread would add a heap of its own.
        each = map if self.encoding.dim > WIDE else part_by_part
        parts = each(lambda span: self._updated(table.between(*span)), spans)
        states = States.gather(parts, len(table))
        known = self.known.updated(table, states, self.profiled, self._shown_rows(table), self.lives_after(table))
        keys = np.unique(keyed_rows(table, self.form.key)) if self.has_key(table) else self.seen[:0]
        seen = np.insert(self.seen, np.searchsorted(self.seen, keys), keys)
        return replace(
            self, known=known, seen=seen, target_range=widened(self.target_range, table.columns[recipe.target].values)
        )

    def lives_after(self, table: Table) -> Lives | None:
        recipe = self.encoding.recipe
        if not (recipe.roles.time and recipe.frequency):
            return None
        return self.known.lives_of(table.tasks).extended(
            table.columns[recipe.roles.time].values, table.sizes, recipe.frequency
        )

    def _shown_rows(self, table: Table) -> Floats | None:
        """A class is shown as whether it is the last one."""
        recipe = self.encoding.recipe
        if not (self.keeps_rows and recipe.roles.time):
            return None
        target = table.columns[recipe.target]
        y = target.decoded() == recipe.classes[-1] if recipe.classes else target.values
        return np.column_stack([table.columns[recipe.roles.time].values, y])

    def has_key(self, table: Table) -> bool:
        return bool(self.form.key) and self.form.key.keys() <= table.columns.keys()

    @property
    def profiled(self) -> dict[str, ColumnKind]:
        """The columns whose usual values it keeps for each known task."""
        time = self.encoding.recipe.roles.time
        return {name: kind for name, kind in self.encoding.kinds.items() if name != time} if time else {}

    @property
    def leading(self) -> dict[str, ColumnKind]:
        """The past covariates that it forecasts from, if labelled rows have them."""
        return {self.encoding.past[lead.column]: "number" for lead in self.prior.leads}

    def leading_among(self, has: Callable[[str], object], notes: list[str]) -> dict[str, ColumnKind]:
        """Those that some labelled rows have. The others get a note."""
        absent = [name for name in self.leading if not has(name)]
        if absent and (note := _ABSENT_LEADS.format(listing(absent))) not in notes:
            notes.append(note)
        return {name: kind for name, kind in self.leading.items() if name not in absent}

    def with_usual_values(
        self, tasks: Column, columns: Mapping[str, Column]
    ) -> tuple[dict[str, Column], dict[str, Floats]]:
        """A known task's missing values as its usual ones. Also by how much each number that was filled in may be off.

        Where training had missing values too, being missing has an effect of its own, so they stay.
        """
        filled = dict(columns)
        deviations: dict[str, Floats] = {}
        learned = {
            feature.name for feature in self.encoding.features if feature.terms and feature.terms[-1].role == "missing"
        }
        learned = {self.encoding.recipe.inputs[name][0] for name in learned}
        for name in self.known.profiles.keys() - learned:
            if (missing := columns[name].missing).any():
                profile = self.known.profile_of(tasks.labels, name, columns[name].kind).take(tasks.values)
                indices = np.arange(len(missing)) + len(missing) * missing
                filled[name] = Column.concatenate([columns[name], profile.usual]).take(indices)
                deviations |= {name: profile.deviations * missing} if (profile.deviations * missing).any() else {}
        return filled, deviations

    def _updated(self, table: Table) -> States:
        states, rows = self.known.states_of(table.tasks, self.prior), self.encoding.batch(table)
        self._refuse_older_rows(table.tasks, states, rows)
        if self.encoding.recipe.roles.censored:
            first = states.by_member[0] if isinstance(states, EnsembleStates) else states
            rows = self.encoding.batch(filled(table, Predictor(self.encoding, self.prior.readable), first))
        return self.prior.update(states, rows)

    def without_tasks(self) -> "Model":
        return replace(self, known=KnownTasks.none(self.prior), seen=self.seen[:0])

    def only(self, tasks: Texts) -> "Model":
        """Knowing no tasks but these."""
        indices = self.known.indices(tasks)
        indices = np.unique(indices[indices >= 0])
        return replace(self, known=self.known.take(indices))

    def _refuse_older_rows(self, tasks: Texts, states: States, rows: Batch) -> None:
        if rows.rows.time is None or not (older := (first := rows.rows.time[rows.starts[:-1]]) < states.latest).any():
            return
        task = int(older.argmax())
        name = self.encoding.recipe.roles.time or ""
        then, latest = (time_text(times[task], self.encoding.kinds[name]) for times in (first, states.latest))
        raise InputError(
            f"Task {tasks[task]!r} has a row at {name} {then}, but the model has seen it up to {latest}. Give only "
            "later rows, or late='skip' to observe. Or give all of the task's rows to a model that does not know it: "
            "one saved without its tasks."
        )

    def by_task(self, tasks: Column, columns: Mapping[str, Column]) -> tuple[Iterator[tuple[States, Batch]], Ints]:
        """Rows in any order as runs of tasks with what is known of them, and the order that undoes that."""
        order = np.argsort(tasks.values, kind="stable")
        sizes = np.bincount(tasks.values, minlength=len(tasks.labels))
        rows = self.encoding.observations(columns, len(order)).take(order)
        batch = Batch.of_rows(rows._replace(task=np.repeat(text_keys(tasks.labels), sizes)), sizes)
        runs = (
            (self.known.states_of(tasks.labels[first:last], self.prior), batch.between(first, last))
            for first, last in batch.spans()
        )
        return runs, np.argsort(order)

    @lazy
    def predictor(self) -> Predictor:
        return Predictor(
            self.encoding,
            self.prior,
            self.calibration,
            self.interval_calibration,
            self.inverse_temperature,
            self.knots,
            self.target_range,
        )

    @property
    def learned(self) -> PriorSummary:
        return self.predictor.learned

    @property
    def score(self) -> Score:
        """The loss that it is held to, which is the one that its validation loss was measured in."""
        return SCORES[self.validation_loss.metric] if self.validation_loss else proper_loss(self.family)

    def predict(self, tasks: Column, columns: Mapping[str, Column]) -> Predictive:
        """For rows in any order, each from what is known of its task."""
        columns, deviations = self.with_usual_values(tasks, columns)
        predictive = self._predict(tasks, columns)
        variances = list(self._variances_of_unknown(tasks, columns, deviations, predictive))
        return replace(predictive, extra_deviation=np.sqrt(sum(variances))) if variances else predictive

    def _variances_of_unknown(
        self, tasks: Column, columns: dict[str, Column], deviations: Mapping[str, Floats], usual: Predictive
    ) -> Iterator[Floats]:
        """What each covariate that was not given adds to the rows' variances."""

        def moved(name: str, column: Column) -> Floats:
            return np.square(self._predict(tasks, columns | {name: column}).mean - usual.mean)

        if usual.probabilities is not None:
            return
        for name in sorted(deviations):
            yield moved(name, Column("number", columns[name].values + deviations[name]))
        for feature, _ in self.encoding.categorical_features if self.encoding.period else ():
            column = columns.get(feature.name)
            if column is None or feature.terms[-1].role == "missing" or not column.missing.any():
                continue
            shares = feature.shares
            for level in sorted(shares, key=shares.__getitem__)[-_MOST_TRIED_LEVELS:]:
                tried = Column.concatenate([column, Column.of_text(pa.array([level]))])
                yield shares[level] * moved(
                    feature.name, tried.take(np.where(column.missing, -1, np.arange(len(usual.eta))))
                )

    def _predict(self, tasks: Column, columns: Mapping[str, Column]) -> Predictive:
        runs, back = self.by_task(tasks, columns)
        predictive = Predictive.concatenate([self.predictor.predict(*run) for run in runs], back)
        if self.dependence is None:
            return predictive
        latest = self.known.latest_of(tasks.labels)[tasks.values]
        ranks = partial(joint_ranks, self.dependence, self.encoding, tasks, columns, latest > -np.inf, predictive.ranks)
        moves = shock_moves(self.dependence, self.shocks, self.encoding, columns, latest) if self.shocks else None
        return replace(predictive, ranks=ranks, moves=moves)

    def eta_deviations(self, tasks: Column, columns: Mapping[str, Column]) -> Floats | None:
        """How far each row's η may be off, by the member whose coefficients are reported."""
        runs, back = self.by_task(tasks, self.with_usual_values(tasks, columns)[0])
        found = [self.prior.eta_variances(*run) for run in runs]
        return None if found[0] is None else np.sqrt(np.concatenate(cast(list[Floats], found)))[back]

    def task_coefficients(self) -> pd.DataFrame:
        """A row for each known task, in the user's units."""
        values = self.encoding.all_coefficients(self.known.states.weights).reshape(len(self.known), -1)
        names = [f"{label}: {name}" for label in self.output_labels for name in self.term_names] or self.term_names
        tasks = pd.Index(self.known.ids.tolist(), name=self.form.task_column)
        return pd.DataFrame(values, tasks, names)

    def to_record(self, tasks_sha256: str | None = None) -> ModelRecord:
        converted: dict[str, Any] = {
            "tasks_sha256": tasks_sha256,
            "settings": {"method": self.settings.method} | self.settings.values,
            "prior": self.prior.to_record(),
        }
        return ModelRecord(**{name: getattr(self, name) for name in _STORED} | dict(self.form) | converted)

    @staticmethod
    def from_record(record: ModelRecord) -> "Model":
        converted: dict[str, Any] = {
            "encoding": Encoding.model_validate(record.encoding.model_dump()),
            "settings": settings_of(**cast(Any, record.settings)),
            "prior": (prior := prior_of(record.prior)),
            "known": KnownTasks.none(prior),
            "form": Form(**{name: getattr(record, name) for name in Form.model_fields}),
        }
        return Model(**{name: getattr(record, name) for name in _STORED} | converted)

    def surprises(self, columns: Mapping[str, Column]) -> Surprises:
        return surprises(self.encoding, columns)


_STORED = ModelRecord.model_fields.keys() & {each.name for each in fields(Model)}
