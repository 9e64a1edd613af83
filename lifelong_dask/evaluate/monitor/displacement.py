"""Whether a file's rows of known tasks fall, together, far from where those tasks' own pasts put them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints, indices_within, owners_of
from lifelong_dask.core.phrases import number
from lifelong_dask.core.records.prior import ReferenceScores
from lifelong_dask.data.table import Table
from lifelong_dask.models.prediction.ranks import normal_scores
from lifelong_dask.predict.model import Model
from lifelong_dask.train.calibration.reference_scores import ASSUMED, LEAST_CORRELATION, calibrated

# A file is suspect if an ordinary one would show the like with a smaller chance. Nine such chances are looked at.
_RARE = 2e-4
# At least this share of the tasks must be outliers, so that a few promotions hold nothing back.
_LEAST_SHARE = 0.25
# An error below this share of the prediction does no harm, however sure the model was.
_HARMLESS = 0.2
# Beyond the held-out rows, the chance falls e-fold with so many normal scores, which is a heavy tail.
_TAIL = 1.5
_TAILS = {"above": 1, "below": 1, "above or below": 2}
_FARTHEST = 8.0
# A shock that all tasks share, on a grid.
_SHOCKS = np.linspace(-8, 8, 161)
_SHOCK_CHANCES = np.exp(-(_SHOCKS**2) / 2) / np.exp(-(_SHOCKS**2) / 2).sum()


class _Finding(NamedTuple):
    chance: float
    tasks: pd.DataFrame
    among: str
    where: str


def far_scores(scores: Floats, usual: ReferenceScores) -> Floats:
    """Calibrated, and going on beyond the rarest of the held-out rows."""
    z, beyond = calibrated(scores, usual), np.abs(scores - np.clip(scores, usual.quantiles[0], usual.quantiles[-1]))
    return -np.sign(z) * scipy.special.ndtri(scipy.special.ndtr(-np.abs(z)) * np.exp(-beyond / _TAIL))


def chance_of_so_many(counts: Ints, tasks: Ints | int, chances: Floats, correlation: float) -> Floats:
    """That at least so many tasks do what each does with that chance, independently but for a shared shock."""
    shifted = scipy.special.ndtri(chances)[:, None] + np.sqrt(correlation) * _SHOCKS
    given = scipy.special.bdtrc(
        counts[:, None] - 1, np.reshape(tasks, (-1, 1)), scipy.special.ndtr(shifted / np.sqrt(1 - correlation))
    )
    return given @ _SHOCK_CHANCES


def median_scores(model: Model, table: Table) -> pd.DataFrame:
    """For each of the table's tasks, which the model knows: the medians over its first rows."""
    encoding = model.encoding
    if encoding.recipe.roles.time:
        table = table.select_rows(indices_within(table.sizes) < DEFAULT_HORIZON)
    query = encoding.batch(table)
    predictive = model.predictor.predict(model.known.states_of(table.tasks, model.prior), query)
    z = far_scores(normal_scores(predictive, query), model.reference_scores or ASSUMED)
    y, mean = encoding.decode(query.y), predictive.mean
    sides = pd.DataFrame({"above": z, "below": -z, "above or below": np.abs(z)})
    if not encoding.recipe.classes:
        harmless = _HARMLESS * np.minimum(np.abs(mean), encoding.unit * encoding.design.target_spread)
        # Such a row is on neither side. At zero it would count as one of the half that lie on each.
        sides[np.abs(y - mean) < harmless] = -_FARTHEST
    return sides.assign(y=y, mean=mean).groupby(owners_of(table.sizes)).median()


def displacement(model: Model, tasks: pd.DataFrame) -> str | None:
    """Of tasks from `median_scores`: the clearest finding among all, the smaller half and the larger half."""
    recipe = model.encoding.recipe
    correlation = (model.reference_scores or ASSUMED).correlation if recipe.roles.time else LEAST_CORRELATION
    by_size, half = tasks.sort_values("mean", key=np.abs), len(tasks) // 2
    findings = []
    for among, part in (("", by_size), ("smaller ", by_size[:half]), ("larger ", by_size[half:])):
        for where, tails in _TAILS.items() if len(part) else ():
            scores = part[where]
            chance, count = _rarest(np.minimum(tails * scipy.special.ndtr(-scores.to_numpy()), 1.0), correlation)
            findings.append(_Finding(chance, part.loc[scores.nlargest(count).index], f"{len(part):,} {among}", where))
    found = min(findings, key=lambda finding: finding.chance)
    if found.chance >= _RARE:
        return None
    text = (
        f"{recipe.target!r} is far {found.where} what was expected in {len(found.tasks):,} of {found.among}known tasks"
    )
    if recipe.classes or found.where == "above or below":
        return text
    return f"{text}: typically {number(found.tasks['y'].median(), 3)} against {number(found.tasks['mean'].median(), 3)}"


def _rarest(chances: Floats, correlation: float) -> tuple[float, int]:
    """The least chance that k tasks are as far out as the k farthest are, and that k (Berk and Jones 1979)."""
    tasks = len(chances)
    counts = np.unique(np.ceil(np.linspace(_LEAST_SHARE, 1, 13) * tasks).clip(2, tasks).astype(np.int64))
    found = chance_of_so_many(counts, tasks, np.sort(chances)[counts - 1], correlation)
    return float(found.min()), int(counts[found.argmin()])
