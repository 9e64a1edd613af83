"""What every method takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block


@dataclass(frozen=True)
class Settings:
    """A method with every choice made. Each method reads the fields that it has."""

    method: str
    C: float = 1.0
    sigma: float = 10.0
    k: int = 3
    mu: float = 1e-3
    solver: str = "newton"
    smooth: bool = False
    hyperprior: Literal["shrink", "flat"] = "shrink"


@dataclass(frozen=True)
class Convergence:
    """How an iterative fit ended."""

    objective: float
    gradient_norm: float
    iterations: int
    converged: bool
    reason: str


class Prediction(NamedTuple):
    """For each query row, in encoded units. What a method cannot say is None."""

    score: Floats
    probability: Floats | None = None
    # The label is the score plus `scale` times Student's t with `freedom` degrees of freedom.
    scale: Floats | None = None
    freedom: Floats | None = None

    @staticmethod
    def concatenate(parts: list["Prediction"]) -> "Prediction":
        score, *others = zip(*parts, strict=True)
        return Prediction(np.concatenate(score), *(None if o[0] is None else np.concatenate(o) for o in others))


@dataclass(frozen=True)
class Adapted:
    """The models of some tasks: a row of weights for each."""

    weights: Floats

    def of_task(self, task: int) -> Self:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: value[task : task + 1].copy() for name, value in arrays.items()})

    def scores(self, query: Block) -> Floats:
        return query.scores(self.weights)

    def predict(self, query: Block) -> Prediction:
        return Prediction(self.scores(query))


@dataclass(frozen=True)
class Prior(ABC):
    convergence: Convergence | None = field(default=None, kw_only=True)

    @abstractmethod
    def adapt(self, support: Block) -> Adapted:
        """A model for each task, from its support rows, of which there may be none."""


class Starts(NamedTuple):
    """Earlier fits on no other rows than the present fit's, which a solver may start from."""

    # The same settings on the first of the same tasks.
    fewer_tasks: Prior | None = None
    # The same tasks at the next smaller or larger C.
    neighbour: Prior | None = None


COLD = Starts()
