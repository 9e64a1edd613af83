"""Past covariates that lead the target. Delayed by its lead, such a column is known for that many periods ahead."""

from collections.abc import Iterator, Sequence

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.records.series import Lead
from lifelong_dask.models.series.contexts.gaps import by_cycle, mean, older, ranked, zeroed
from lifelong_dask.models.series.contexts.question import Question

_MOST_LEADS = 3
# Lags are tried up to two seasons or two horizons, within these limits.
_FEWEST_LAGS, _MOST_LAGS = 14, 200
# A lead is so many standard errors, over at least so many periods.
_CLEAR, _FEWEST_PERIODS = 4.5, 12
# A change counts as at most so many of its series' usual ones, and a value as so many deviations.
_FARTHEST, _FARTHEST_VALUE = 4.0, 6.0


def find_leads(values: Floats, past: Floats, season: int, horizon: int) -> tuple[Lead, ...]:
    """From the grids of the target, (series, ages), and of the past covariates, (series, ages, columns)."""
    lags = min(int(np.clip(2 * max(season, horizon), _FEWEST_LAGS, _MOST_LAGS)), values.shape[1] // 2)
    with np.errstate(all="ignore"):
        found = sorted(_leads(_innovations(values, season), past, season, lags), key=lambda each: -each[0])
    return tuple(lead for _, lead in found[:_MOST_LEADS])


def _leads(target: Floats, past: Floats, season: int, lags: int) -> Iterator[tuple[float, Lead]]:
    for column, values in enumerate(past.transpose(2, 0, 1)):
        innovations = _innovations(values, season)
        strengths = {lag: _strength(target * older(innovations, lag)) for lag in range(-lags, lags + 1)}
        # A column that moves with the target, or after it, echoes at other lags, and does not lead.
        if (lag := max(strengths, key=strengths.__getitem__)) > 0 and strengths[lag] > _CLEAR:
            persistence = max(_autocorrelation(_standard(values)), 0.0)
            yield strengths[lag], Lead(column=column, lag=lag, persistence=persistence)


@np.errstate(all="ignore")
def _standard(values: Floats) -> Floats:
    """In each context's own units, which an outlier does not set. Rare events have no spread between their deciles."""
    low, median, high = ranked(values.T, [0.1, 0.5, 0.9])[..., None]
    spread = np.where(high > low, (high - low) / 2.56, np.sqrt(mean(np.square(values - median), axis=1))[:, None])
    scaled = np.clip((values - median) / (spread + 1e-30), -_FARTHEST_VALUE, _FARTHEST_VALUE)
    return scaled - mean(scaled, axis=1)[:, None]


def _innovations(values: Floats, season: int) -> Floats:
    """The changes without their season and what the change before foretells, which would pass for leads."""
    changes: Floats = values - older(values, 1)
    cycles = by_cycle(changes, max(season, 1))
    usual = np.where((~np.isnan(cycles)).sum(axis=1) > 2, mean(cycles, axis=1), 0.0)
    changes = (cycles - usual[:, None]).reshape(len(values), -1)[:, : values.shape[1]]
    changes = np.clip(changes / mean(np.abs(changes), axis=1)[:, None], -_FARTHEST, _FARTHEST)
    return changes - _autocorrelation(changes) * zeroed(older(changes, 1))


def _autocorrelation(deviations: Floats) -> float:
    products = deviations * older(deviations, 1)
    return float(np.clip(np.nan_to_num(np.nansum(products) / np.nansum(np.square(deviations) + 0 * products)), -1, 1))


def _strength(products: Floats) -> float:
    """Student's t of their mean. All series of one period are one piece of evidence."""
    by_period = np.nansum(products, axis=0)[~np.isnan(products).all(axis=0)]
    if len(by_period) < _FEWEST_PERIODS or not by_period.std():
        return 0.0
    return float(abs(by_period.mean()) / by_period.std() * np.sqrt(len(by_period) - 1))


def delayed(question: Question, leads: Sequence[Lead]) -> tuple[Question, Mask]:
    """The question's last covariates are past ones, and are moved by their leads.

    A value that is not known is guessed from the one before it. The mask has the rows for which one was.
    """
    if not leads:
        return question, np.zeros(len(question.owners), dtype=bool)
    x, x_ahead, width = question.x.copy(), question.x_ahead.copy(), question.y.shape[1]
    guessed = np.zeros(len(x_ahead), dtype=bool)
    for index, lead in enumerate(leads, -len(leads)):
        values = _standard(question.x[:, :, index])
        # For each age, the nearest one with a value that is no younger. Beyond the oldest value, that one.
        known = np.where(np.isnan(values), width, np.arange(width))
        sources = np.minimum.accumulate(known[:, ::-1], axis=1)[:, ::-1]
        sources = np.where(sources < width, sources, (known % width).max(axis=1, keepdims=True))
        for out, owners, ages in (
            (x, np.arange(len(x))[:, None], np.arange(width) + lead.lag),
            (x_ahead, question.owners, lead.lag - question.ahead),
        ):
            source = sources[owners, np.clip(ages, 0, width - 1)]
            deviations, gaps = values[owners, source], np.abs(source - ages)
            out[..., index] = zeroed(deviations) * lead.persistence**gaps
        guessed |= np.isnan(deviations) | (gaps > 0)
    return question._replace(x=x, x_ahead=x_ahead), guessed
