"""A run's run.json."""

from typing import Literal

from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.encoding import RecipeRecord


class Contrast(Record):
    anchor: str
    rows: int  # from each side


class PlanRecord(Record):
    recipe: RecipeRecord
    dim: int
    methods: tuple[str, ...]
    observed: tuple[int, ...]
    future: int
    support: float
    metric: str
    seed: int
    # "paper" scores a prior on other rows of its own tasks; "held-out" on tasks that it has not seen.
    validation: Literal["paper", "held-out"]
    contrast: Contrast | None = None


class RunRecord(Record):
    format: str
    format_version: int
    dataset: str
    seed: int
    data_hash: str
    settings: PlanRecord
    versions: dict[str, str]
    # These are set when the run has finished.
    repeats: int | None = None
    answer: str | None = None
    transfer_helps: bool | None = None
