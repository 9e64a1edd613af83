"""`pretrained`: the prior that ships, as it is or adapted to the panel."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.records.prior import PretrainedRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.base import COLD, Starts
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.prior import ContextPrior, ContextSettings
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.contexts.reader import ContextReader
from lifelong_dask.models.series.pretrained.adaptation import Adaptation, adapted
from lifelong_dask.models.series.pretrained.description import describe
from lifelong_dask.models.series.pretrained.network import Network

# Rows in all episodes, for a final fit and for one that only weighs the member.
_MOST_ROWS, _MOST_ROUGH_ROWS = 80_000, 15_000


@dataclass(frozen=True)
class PretrainedPrior(ContextPrior):
    learned: PretrainedRecord

    def __reduce__(self) -> tuple[Any, ...]:
        return PretrainedPrior, (self.reader, self.learned)

    @lazy
    def _network(self) -> Network:
        # In 64 bits, a row's forecast hardly depends on which other rows are computed with it.
        return Network.from_record(self.learned.layers).astype(np.float64)

    @lazy
    def _adaptation(self) -> Adaptation | None:
        return Adaptation(self.learned.adaptation, self.reader) if self.learned.adaptation else None

    def answer(self, question: Question, query: Batch | None) -> Floats:
        described = describe(question, Cycles(*self.reader.cycles), self.reader.usual_scale)
        z = self._network.quantiles(described.features)
        z = self._adaptation.quantiles(described, z, question, query) if self._adaptation and query is not None else z
        return described.base[:, None] + described.unit[:, None] * z

    def to_record(self) -> PretrainedRecord:
        return self.learned

    @staticmethod
    def from_record(record: PretrainedRecord) -> "PretrainedPrior":
        return PretrainedPrior(ContextReader.model_validate(record.reader.model_dump()), record)


@dataclass(frozen=True)
class Pretrained(ContextSettings):
    adapt: bool = False
    # Whether a series' seasons start from those that all series share.
    seasons: str = "own"
    # How many rows a new series will bring, if that is known.
    support: int | None = None

    method = "pretrained"
    options: ClassVar = {"adapt": (False, True), "seasons": ("own", "shared")}

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> PretrainedPrior:
        reader = ContextReader.of(tasks.sample, self.seasons == "shared")
        most_rows = _MOST_ROUGH_ROWS if starts.effort.rough else _MOST_ROWS
        adaptation = adapted(tasks.sample, reader, self.support, most_rows) if self.adapt else None
        return PretrainedPrior(
            reader, PretrainedRecord(reader=reader, layers=Network.shipped().to_record(), adaptation=adaptation)
        )
