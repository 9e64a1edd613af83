"""The parts of a certificate. docs/guarantees.md says how to read them."""

from typing import Any, NotRequired, TypedDict

import numpy as np

from lifelong_dask.core.numerics import concentration
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.models.prediction.scores import Score


class LossSection(TypedDict):
    metric: str
    measured: float
    bound: float
    cap: float
    delta: float
    tasks: int
    capped_tasks: int
    uncapped: float
    constant_predictor: float
    one_task_limit: float | None
    hoeffding: float
    bernoulli_kl: float


class GainSection(TypedDict):
    metric: str
    baseline: str
    measured: float
    bound: float
    certified: bool
    clip: float
    clipped_tasks: int
    delta: float


class Certificate(TypedDict):
    method: str
    training_tasks: int
    support: str
    seed: int
    assumptions: str
    held_out: LossSection
    brier: NotRequired[LossSection]
    gain: GainSection
    # With a time: a measurement on later periods, which is no guarantee.
    backtest: NotRequired[dict[str, Any]]
    theorem_1: NotRequired[dict[str, Any]]
    theorem_1_estimate: NotRequired[dict[str, Any]]


def loss_section(losses: Floats, constant: Floats, metric: Score, cap: float, delta: float) -> LossSection:
    shares = np.minimum(losses / cap, 1.0)
    return {
        "metric": metric.name,
        "measured": cap * float(shares.mean()),
        "bound": concentration.capped_mean(losses, cap, delta),
        "cap": cap,
        "delta": delta,
        "tasks": len(losses),
        "capped_tasks": int((losses > cap).sum()),
        "uncapped": float(losses.mean()),
        "constant_predictor": float(np.minimum(constant, cap).mean()),
        "one_task_limit": concentration.next_value(losses, delta),
        # For comparison. Picking the least of the three after the fact would cost δ/3.
        "hoeffding": cap * concentration.hoeffding(shares, delta),
        "bernoulli_kl": cap * concentration.bernoulli_kl(shares, delta),
    }


def gain_section(gains: Floats, metric: Score, clip: float, delta: float) -> GainSection:
    bound = concentration.clipped_gain(gains, clip, delta)
    return {
        "metric": metric.name,
        "baseline": "ridge",
        "measured": float(np.clip(gains, -clip, clip).mean()),
        "bound": bound,
        "certified": bound > 0,
        "clip": clip,
        "clipped_tasks": int((np.abs(gains) > clip).sum()),
        "delta": delta,
    }
