"""`pretrained`: the prior that ships, as it is or adapted to the panel."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN, mean_of
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.records.prior import PretrainedRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import COLD, Settings, Starts
from lifelong_dask.models.series.pretrained.adaptation import Adaptation, adapted
from lifelong_dask.models.series.pretrained.contexts import ContextReader, Contexts
from lifelong_dask.models.series.pretrained.cycles import Cycles
from lifelong_dask.models.series.pretrained.description import Question, describe
from lifelong_dask.models.series.pretrained.network import Network
from lifelong_dask.models.series.quantile_prior import QuantilePrior

# Rows in all episodes, for a final fit and for one that only weighs the member.
_MOST_ROWS, _MOST_ROUGH_ROWS = 80_000, 15_000
_ROWS_AT_ONCE = 20_000
# Further ahead than this many contexts, a step counts as that far.
_FARTHEST = 50
_TAIL = 0.05
_UNSEEN_EVENTS = 0.25


@dataclass(frozen=True)
class PretrainedPrior(QuantilePrior[Contexts]):
    learned: PretrainedRecord
    reader: ContextReader

    def __reduce__(self) -> tuple[Any, ...]:
        return PretrainedPrior, (self.learned, self.reader)

    @lazy
    def _network(self) -> Network:
        # In 64 bits, a row's forecast hardly depends on which other rows are computed with it.
        return Network.from_record(self.learned.layers).astype(np.float64)

    @lazy
    def _adaptation(self) -> Adaptation | None:
        return Adaptation(self.learned.adaptation, self.reader) if self.learned.adaptation else None

    def start(self, tasks: int) -> Contexts:
        return self.reader.start(tasks)

    def update(self, states: Contexts, rows: Batch) -> Contexts:
        return self.reader.update(states, rows)

    def predict(self, states: Contexts, query: Batch) -> Prediction:
        """A last value that looks like a slip moves only the tail on its side, which allows for a real change."""
        reader, quantiles = self.reader, self._in_parts(states, query)
        central = quantiles
        if (doubted := reader.ends_in_outlier(states)).any():
            tasks, rows = np.flatnonzero(doubted), np.repeat(doubted, query.sizes)
            without, central = states.take(tasks), quantiles.copy()
            last = np.repeat(without.values[:, :1], query.sizes[tasks], axis=0)
            without.values[:, 0] = np.nan
            central[rows] = usual = self._in_parts(without, Batch.of_rows(query.rows.take(rows), query.sizes[tasks]))
            toward = np.where(last < usual, np.minimum(quantiles[rows], usual), np.maximum(quantiles[rows], usual))
            quantiles[rows] = np.sort(
                np.where(np.where(last < usual, LEVELS <= _TAIL, LEVELS >= 1 - _TAIL), toward, usual), axis=1
            )
        factor, shift = (each[:, None] for each in reader.scaling(query))
        central, quantiles = central * factor + shift, quantiles * factor + shift
        mean = mean_of(np.maximum(central, 0) if reader.response.is_amount else central)
        if reader.whole and reader.response.is_amount:
            # No quantile shows an event that is this rare, but a count's mean is never zero.
            mean = np.maximum(mean, _UNSEEN_EVENTS / (np.repeat(states.sizes, query.sizes) + 1))
        return reader.response.prediction(mean, np.rint(quantiles) if reader.whole else quantiles)

    def _in_parts(self, states: Contexts, query: Batch) -> Floats:
        owners = owners_of(query.sizes)
        quantiles = np.tile(self.reader.without_rows, (len(owners), 1))
        known = np.flatnonzero(np.repeat(~np.isnan(states.values).all(axis=1), query.sizes))
        for first in range(0, len(known), _ROWS_AT_ONCE):
            rows = known[first : first + _ROWS_AT_ONCE]
            tasks, sizes = np.unique(owners[rows], return_counts=True)
            quantiles[rows] = self._quantiles(states.take(tasks), Batch.of_rows(query.rows.take(rows), sizes))
        return quantiles

    def _quantiles(self, states: Contexts, query: Batch) -> Floats:
        reader = self.reader
        ahead = np.clip(-reader.ages(query, states.latest), 1, _FARTHEST * reader.length)
        question = Question(states.values, states.covariates, owners_of(query.sizes), ahead, reader.covariates(query))
        described = describe(question, Cycles(*reader.cycles), reader.usual_scale)
        z = self._network.quantiles(described.features)
        z = self._adaptation.quantiles(described, z, question, query) if self._adaptation else z
        # The network has seen no step far beyond a context's length. There a trend's error goes on growing with it.
        reach = np.maximum(np.minimum(states.sizes, reader.length), reader.length / 4)[question.owners, None]
        z = z + (z - z[:, [MEDIAN]]) * (np.maximum(ahead[:, None] / reach, 1) - 1)
        return described.base[:, None] + described.unit[:, None] * z

    def to_record(self) -> PretrainedRecord:
        return self.learned

    @staticmethod
    def from_record(record: PretrainedRecord) -> "PretrainedPrior":
        return PretrainedPrior(record, ContextReader.model_validate(record.reader.model_dump()))


@dataclass(frozen=True)
class Pretrained(Settings):
    adapt: bool = False
    # Whether a series' seasons start from those that all series share.
    seasons: str = "own"
    # How many rows a new series will bring, if that is known.
    support: int | None = None

    method = "pretrained"
    options: ClassVar = {"adapt": (False, True), "seasons": ("own", "shared")}
    iterative = True
    reads_coefficients = False

    @classmethod
    def check(cls, design: Design) -> None:
        if design.classes or design.period is None:
            raise InputError("pretrained forecasts a quantity through time, so it needs --time and a numeric target.")

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> PretrainedPrior:
        reader = ContextReader.of(tasks.sample, self.seasons == "shared")
        most_rows = _MOST_ROUGH_ROWS if starts.effort.rough else _MOST_ROWS
        adaptation = adapted(tasks.sample, reader, self.support, most_rows) if self.adapt else None
        return PretrainedPrior(
            PretrainedRecord(reader=reader, layers=Network.shipped().to_record(), adaptation=adaptation), reader
        )
