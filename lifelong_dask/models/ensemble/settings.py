"""An ensemble whose members and weights have been chosen, and its fit to all tasks."""

import operator
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from lifelong_dask.core.errors import NUMERICAL_FAILURES, InputError
from lifelong_dask.core.progress import step
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.sources import TaskSource, ViewedTasks
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import for_fits
from lifelong_dask.models import registry
from lifelong_dask.models.base import COLD, Effort, Prior, Settings, Starts
from lifelong_dask.models.ensemble.prior import EnsemblePrior, Member, Mixings, reencoded
from lifelong_dask.models.prediction.predictor import Predictor


class Candidate(NamedTuple):
    """An encoding with its family, and a method with its settings."""

    recipe: Recipe
    settings: Settings

    def __str__(self) -> str:
        recipe = self.recipe
        if not self.settings.reads_coefficients:
            return str(self.settings)
        words = {"log": "logarithms", "levels": "levels", "weekday": "weekdays", "hour": "hours", "holiday": "holidays"}
        words |= dict.fromkeys(("month", "position", "sin"), "seasons")
        chosen = [recipe.family_name] if recipe.family_name and not (recipe.roles.family or recipe.classes) else []
        parts = [*chosen, *dict.fromkeys(words[how.transform] for how in recipe.derived if how.transform in words)]
        return f"{self.settings} ({', '.join(parts)})" if parts else str(self.settings)


@dataclass(frozen=True)
class Ensemble(Settings):
    """A saved prior keeps only the names of these settings."""

    names: str
    members: tuple[Candidate, ...] = ()
    mixings: Mixings | None = None
    few_rows: int = 0

    method = registry.ENSEMBLE
    iterative = True
    reads_coefficients = False

    @staticmethod
    def of(members: Sequence[Candidate], mixings: Mixings, few_rows: int) -> Candidate:
        """Tasks are encoded for the first member, and carry their raw columns for the others."""
        names = ", ".join(dict.fromkeys(member.settings.method for member in members))
        return Candidate(
            members[0].recipe.changed(keeps_columns=True), Ensemble(names, tuple(members), mixings, few_rows)
        )

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior:
        """A member that cannot be fitted to all tasks is dropped, unless it is the first."""
        assert tasks.design.encoding
        encodings = {self.members[0].recipe: tasks.design.encoding}
        for recipe in dict.fromkeys(member.recipe for member in self.members[1:]).keys() - encodings.keys():
            encodings[recipe] = Encoding.of_table(recipe, _raw_table(tasks.sample.batch))
        # The linear members go one after the other, since they share the first stages of their fits.
        linear = [member for member in self.members if member.settings.reads_coefficients]
        runs = [linear, *([member] for member in self.members if member not in linear)]
        fits = [partial(self._fitted, encodings, starts.effort._replace(member=True), run) for run in runs]
        found = tasks.each(operator.call, fits, for_fits(tasks.census.rows, tasks.design.dim))
        return self.assembled(list(map(ChainMap(*found).get, self.members)))

    def _fitted(
        self, encodings: Mapping[Recipe, Encoding], effort: Effort, members: Sequence[Candidate], tasks: TaskSource
    ) -> dict[Candidate, Predictor]:
        found = {}
        for member in members:
            encoding = encodings[member.recipe]
            # The encoding may have seen only a sample, but the common trend must span all times.
            design = replace(encoding.design, period=tasks.design.period)
            view = tasks if member.recipe == self.members[0].recipe else ViewedTasks(tasks, design, reencoded, encoding)
            try:
                with step(f"fitting {member.settings}"):
                    found[member] = Predictor(encoding, member.settings.fit(view, Starts(effort=effort)))
            except (InputError, *NUMERICAL_FAILURES):
                if member == self.members[0]:
                    raise
        return found

    def assembled(self, fitted: Sequence[Predictor | None]) -> EnsemblePrior:
        assert self.mixings
        kept = [index for index, predictor in enumerate(fitted) if predictor]
        members = [Member(str(self.members[index]), cast(Predictor, fitted[index])) for index in kept]
        return EnsemblePrior.of(members, restricted(self.mixings, kept), self.few_rows)

    @property
    def values(self) -> dict[str, Any]:
        return {"names": self.names}

    def __str__(self) -> str:
        return f"{self.method}({self.names})"


def restricted(mixings: Mixings, members: Sequence[int]) -> Mixings:
    """For some of the members. If none of them had any weight, the first gets all."""

    def shares(weights: tuple[float, ...]) -> tuple[float, ...]:
        kept = np.array(weights)[list(members)]
        return tuple((kept / kept.sum() if kept.any() else np.eye(len(kept))[0]).tolist())

    first, second, third = (
        mixing.model_copy(
            update={
                "weights": shares(mixing.weights),
                "mean_weights": mixing.mean_weights and shares(mixing.mean_weights),
                "reference": next((new for new, old in enumerate(members) if old == mixing.reference), None),
                "leeways": mixing.leeways and tuple(mixing.leeways[member] for member in members),
            }
        )
        for mixing in mixings
    )
    return first, second, third


def settings_of(method: str, **values: Any) -> Settings:
    """Of any method, or of an ensemble of them."""
    return Ensemble(**values) if method == Ensemble.method else registry.settings_of(method, **values)


def _raw_table(batch: Batch) -> Table:
    assert batch.rows.raw is not None
    ids = batch.task_keys.astype(str).astype(object)
    return Table(ids, batch.sizes, batch.rows.raw.columns(), np.zeros(len(batch.y), dtype=np.int32))
