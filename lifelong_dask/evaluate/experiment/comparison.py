"""Does transfer help? Paired differences from the baseline, with their error across tasks.

The error across repeats measures only the noise of reshuffling the same tasks, and so would find a
gain that is not there once the repeats are many.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from lifelong_dask.core.numerics.arrays import Floats, Ints, Texts
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.numerics.means import known_mean

FALSE_ALARM = 0.025


@dataclass(frozen=True)
class Gains:
    """By method and number of observed tasks. A positive gain is better than the baseline."""

    mean: Floats
    error: Floats
    tasks: Ints

    @staticmethod
    def of(repeats: Iterable[tuple[Texts, Floats]], baseline: int, sign: float) -> "Gains":
        """From each repeat's future tasks and their scores by method and number of observed tasks."""
        known, totals = np.empty(0, dtype=np.uint64), None
        for tasks, scores in repeats:
            keys, gains = text_keys(tasks), sign * (scores[baseline] - scores)
            merged = np.union1d(known, keys)
            if totals is None or len(merged) > len(known):
                grown = np.zeros((2, *gains.shape[:2], len(merged)))
                if totals is not None:
                    grown[..., np.searchsorted(merged, known)] = totals
                known, totals = merged, grown
            totals[..., np.searchsorted(known, keys)] += [np.nan_to_num(gains), ~np.isnan(gains)]
        assert totals is not None
        by_task = totals[0] / np.where(totals[1], totals[1], np.nan)
        mean, count = known_mean(by_task, axis=-1), (totals[1] > 0).sum(axis=-1)
        variance = known_mean(np.square(by_task - mean[..., None]), axis=-1)
        return Gains(mean, np.sqrt(variance / np.where(count > 1, count - 1, np.nan)), count)


@dataclass(frozen=True)
class Verdict:
    """On the method with the largest gain at the largest number of observed tasks."""

    method: int
    helps: bool
    hurts: bool
    # The index of the first number of observed tasks from which on every gain is significant.
    since: int | None


def judge(gains: Gains, contenders: Sequence[int]) -> Verdict | None:
    """The false-alarm rate is split among the contenders. Fewer tasks are tested only after more have passed."""
    contenders = [method for method in contenders if np.isfinite(gains.error[method, -1])]
    if not contenders:
        return None
    margins = gains.error * stdtrit(np.maximum(gains.tasks - 1, 1), 1 - FALSE_ALARM / len(contenders))
    significant = gains.mean > margins
    best = max(contenders, key=lambda method: (significant[method, -1], gains.mean[method, -1]))
    run = int(np.cumprod(significant[best, ::-1]).sum())
    since = gains.mean.shape[1] - run if run else None
    return Verdict(best, run > 0, bool(gains.mean[best, -1] < -margins[best, -1]), since)
