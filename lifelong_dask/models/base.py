"""What every method is made of: its `Settings` fit a `Prior`, which keeps a `States` for tasks and predicts."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.records.prior import Convergence, PriorRecord
from lifelong_dask.core.records.series import Lead
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family, Prediction
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.models.states import States

PAPER_C = tuple(10.0**power for power in range(-3, 4))
# Closed forms can afford half decades, and a baseline on a coarse grid would flatter transfer.
FINE_C = tuple(float(f"{10 ** (power / 2):.3g}") for power in range(-6, 9))
SIGMAS = (1.0, 10.0)
RANKS = (3, 5)
_MOST_REFITTED_ROWS = 50_000_000


class PriorSummary(NamedTuple):
    """What a prior says of the tasks' weights, on the encoded columns. What a method lacks is None."""

    mean: Floats | None = None
    # Their covariance is root rootᵀ.
    root: Floats | None = None
    subspace: Floats | None = None
    basis: Floats | None = None
    noise: float | None = None
    log_likelihood: float | None = None
    curved: tuple[int, ...] = ()
    # The standard errors of the mean; for a category, of its difference from the average category.
    mean_errors: Floats | None = None
    # The standard deviation of the curved trend, and of η's other parts by name. A grouping's name is its index.
    trend: float | None = None
    deviations: Mapping[str | int, float] = {}
    # Of a task's own local trend, at the given lags in time.
    autocovariances: Callable[[Floats], Floats] | None = None

    def with_deviation(self, name: str | int, deviation: float) -> "PriorSummary":
        return self._replace(deviations={**self.deviations, name: deviation})

    def with_trend(self, columns: Iterable[int], deviation: float) -> "PriorSummary":
        curved = tuple(sorted({*self.curved, *columns}))
        return self._replace(curved=curved, trend=math.hypot(self.trend or 0.0, deviation))


class Errors(NamedTuple):
    """Joint draws of the error of η, each of shape (rows, draws): what several tasks share, and a task's own."""

    shared: Floats
    own: Floats
    # Of their sum, for each row.
    variance: Floats | float = 0.0


class Parts(NamedTuple):
    """η in parts that add up: each encoded column's shared effect, of shape (rows, d), and the others by name."""

    by_column: Floats
    others: dict[str | int, Floats]

    @staticmethod
    def of(by_column: Floats, named: Iterable[tuple[str | int, Floats]]) -> "Parts":
        """Parts with one name are added."""
        others: dict[str | int, Floats] = {}
        for name, values in named:
            others[name] = others.get(name, 0.0) + values
        return Parts(by_column, others)


_States = TypeVar("_States", bound=States)


@dataclass(frozen=True)
class Prior(ABC, Generic[_States]):
    convergence: Convergence | None = field(default=None, kw_only=True)
    # The family with its learned shape. None for a method that gives a bare score.
    family: Family | None = field(default=None, kw_only=True)

    @abstractmethod
    def start(self, tasks: int) -> _States:
        """The states of tasks that have shown no rows."""

    @abstractmethod
    def update(self, states: _States, rows: Batch) -> _States:
        """The states after further rows of the same tasks, of which a task may have none."""

    @abstractmethod
    def summary(self) -> PriorSummary: ...

    @abstractmethod
    def to_record(self) -> PriorRecord: ...

    @property
    def has_uncertainty(self) -> bool:
        """Whether it gives intervals or probabilities without being calibrated."""
        return self.family is not None

    @property
    def readable(self) -> "Prior":
        """The prior whose coefficients and curves are reported."""
        return self

    @property
    def leads(self) -> tuple[Lead, ...]:
        """The past covariates that it forecasts from."""
        return ()

    def summaries(self) -> list[PriorSummary]:
        """For each linear predictor."""
        return [self.summary()]

    def adapt(self, support: Batch) -> _States:
        return self.update(self.start(len(support)), support)

    def scores(self, states: _States, query: Batch) -> Floats:
        """η alone, which is cheaper than `predict`."""
        return query.scores(states.weights)

    def predict(self, states: _States, query: Batch) -> Prediction:
        return Prediction.bare(self.scores(states, query))

    def draw_errors(self, states: _States, query: Batch, draws: Draws) -> Errors | None:
        """None if the method knows of no error that rows have in common."""
        return None

    def eta_variances(self, states: _States, query: Batch) -> Floats | None:
        """With a column for each linear predictor, if there are several."""
        return self.predict(states, query).variance

    def explain(self, states: _States, query: Batch) -> list[Parts]:
        """For each linear predictor."""
        shared = self.summary().mean
        by_column = query.X * (0.0 if shared is None else shared)
        return [Parts(by_column, {"task": self.scores(states, query) - by_column.sum(axis=1)})]

    def weight_errors(self, states: _States, row: Floats) -> Floats | None:
        """The posterior standard deviation of each task's weights times this row, if the method has one."""
        return None

    def levels(self, states: _States) -> tuple[Floats, Floats] | None:
        """With local trends: the mean of each task's own part of η over its rows, and the precision of those rows."""
        return None

    def linear_priors(self) -> list["Prior"]:
        """For each linear predictor, the prior whose weights are reported."""
        return [self]

    def absorb(self, batches: Iterable[Batch]) -> "Prior":
        """The prior after these tasks as well."""
        raise InputError("Only method='ella' can take in tasks without the earlier ones. Call fit with all tasks.")

    def leave_one_out(self, batch: Batch) -> Prediction:
        """Each row's prediction from its task's other rows."""
        if np.square(batch.sizes).sum() > _MOST_REFITTED_ROWS:
            raise InputError(
                "These tasks are too long to refit once for every row. Leaving one row out has a closed form "
                "for ridge, pooled, arr and pl-g only; for other methods use k-fold validation."
            )
        parts = []
        for first, size in zip(batch.starts, batch.sizes, strict=False):
            for left_out in np.array_split(np.arange(size), -(-size // 64)):
                others = first + np.nonzero(left_out[:, None] != np.arange(size))[1]
                support = Batch.of_rows(batch.rows.take(others), np.full(len(left_out), size - 1))
                query = Batch.of_rows(batch.rows.take(first + left_out), np.ones_like(left_out))
                parts.append(self.predict(self.adapt(support), query))
        return Prediction.concatenate(parts)


@dataclass(frozen=True)
class StatisticsStates(States):
    statistics: Statistics


class LeastSquaresPrior(Prior[StatisticsStates]):
    """A prior under which a task's weights follow from its sufficient statistics."""

    @property
    @abstractmethod
    def dim(self) -> int: ...

    @abstractmethod
    def solve(self, support: Batch) -> Floats:
        """Each task's weights, of shape (tasks, d)."""

    def adapt(self, support: Batch) -> StatisticsStates:
        return StatisticsStates(self.solve(support), support.mass, np.full(len(support), -np.inf), support.statistics)

    def start(self, tasks: int) -> StatisticsStates:
        return self.adapt(Batch.of(np.empty((0, self.dim)), np.empty(0), np.zeros(tasks, dtype=np.int64)))

    def update(self, states: StatisticsStates, rows: Batch) -> StatisticsStates:
        latest = rows.last_times(states.latest)
        if not states.sizes.any():
            return replace(self.adapt(rows), latest=latest)
        statistics = states.statistics.merged(states.sizes, rows.statistics, rows.mass)
        weights = self.solve(Batch.of_statistics(statistics, statistics.ranks))
        return StatisticsStates(weights, states.sizes + rows.mass, latest, statistics)


class Effort(NamedTuple):
    """Reasons for which a fit may stop early."""

    # It only serves to compare candidates.
    rough: bool = False
    # It is one of the models that `auto` averages, so its last digits do not matter.
    member: bool = False


class Starts(NamedTuple):
    """Earlier fits on no other rows than the present fit's, which a solver may start from."""

    # The same settings on the first of the same tasks.
    fewer_tasks: Prior | None = None
    # The same tasks with settings that are close, such as the next C.
    neighbour: Prior | None = None
    effort: Effort = Effort()


COLD = Starts()
# A piece of a fit that needs no other piece.
Part = Callable[[TaskSource], Prior]


@dataclass(frozen=True)
class Settings(ABC):
    """A method with every choice made. Each method has a subclass, whose fields are its settings."""

    method: ClassVar[str]
    # What validation chooses among; the last varies fastest.
    grids: ClassVar[Mapping[str, Sequence[float]]] = {}
    # Never tuned; the first is the default.
    options: ClassVar[Mapping[str, Sequence[str | bool]]] = {}
    # Whether fits along the grid of C start from one another.
    warm_started: ClassVar[bool] = False
    # Whether it takes the tasks one after the other, so that workers are of no use to it.
    sequential: ClassVar[bool] = False
    # Whether a fit is slow enough to be worth a message to a worker, unlike a closed form.
    iterative: ClassVar[bool] = False
    # Whether it is a linear model of the encoded columns. The others take seasonal columns unasked.
    reads_coefficients: ClassVar[bool] = True

    @abstractmethod
    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior: ...

    @classmethod
    def check(cls, design: Design) -> None:
        """Refuses a table that the method cannot serve. The paper's methods fit by least squares."""
        if not design.family.fits_by_least_squares() or design.groupings:
            lacks = "further groupings" if design.family.fits_by_least_squares() else f"the family {design.family.name}"
            raise InputError(f"{cls.method} fits by least squares, and cannot have {lacks}. Use pl-f or auto.")

    def parts(self, design: Design, starts: Starts = COLD) -> list[Part]:
        """The fit in pieces that can run side by side. `joined` makes the prior from their results."""
        return [partial(self.fit, starts=starts)]

    def joined(self, priors: Sequence[Prior]) -> Prior:
        return priors[0]

    @classmethod
    def fit_chain(cls, tasks: TaskSource, chain: Sequence[Self], fewer_tasks: Sequence[Prior] = ()) -> list[Prior]:
        priors: list[Prior] = []
        for settings, earlier in itertools.zip_longest(chain, fewer_tasks):
            priors.append(settings.fit(tasks, Starts(earlier, priors[-1] if priors else None)))
        return priors

    @property
    def values(self) -> dict[str, Any]:
        """Without the options that are at their default."""
        changed = [key for key, choices in self.options.items() if getattr(self, key) != choices[0]]
        return {key: getattr(self, key) for key in (*self.grids, *changed)}

    def __str__(self) -> str:
        """In the notation that `Method.parse` reads."""
        values = self.values.items()
        shown = (
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={str(value).lower()}" for key, value in values
        )
        return ":".join([self.method, *shown])


def ending(objective: float, gradient: Floats, iterations: int, converged: bool, reason: str) -> Convergence:
    norm = float(np.linalg.norm(gradient))
    return Convergence(
        objective=objective, gradient_norm=norm, iterations=iterations, converged=bool(converged), reason=reason
    )


def worst_ending(priors: Iterable[Prior]) -> Convergence | None:
    endings = [prior.convergence for prior in priors if prior.convergence]
    return max(endings, key=lambda ending: (not ending.converged, ending.gradient_norm), default=None)
