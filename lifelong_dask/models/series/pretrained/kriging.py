"""The best linear forecast from a few of a context's values, by the context's own autocovariance."""

from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.models.series.contexts.gaps import Lookup, decays, recent_means, zeroed

# The share of the variance that counts as noise, so that two equal ages do no harm.
_NUGGET = 0.01


class Kriged(NamedTuple):
    """For each row."""

    forecast: Floats
    deviation: Floats
    # The autocorrelation at its distance ahead.
    persistence: Floats


def kriged(values: Floats, owners: Ints, ahead: Ints, ages: Ints, half_life: float) -> Kriged:
    """From the values at `ages`, of shape (predictors, rows). Older periods count less, by `half_life`."""
    centre, recency = zeroed(recent_means(values, (half_life,))[0]), decays((half_life,), values)[:, 0]
    deviations, width = values - centre[:, None], values.shape[1]
    size = scipy.fft.next_fast_len(2 * width, real=True)
    spectrum = scipy.fft.rfft(zeroed(deviations) * np.sqrt(recency), size)
    products = scipy.fft.irfft(np.square(spectrum.real) + np.square(spectrum.imag), size)[:, :width]
    correlations = Lookup(products / (products[:, :1] + 1e-9), owners)
    met = Lookup(deviations, owners).at(ages)
    seen = ~np.isnan(met)
    among = zeroed(correlations.at(np.abs(ages[:, None] - ages))) * (seen[:, None] & seen)
    toward = zeroed(correlations.at(ages + ahead)) * seen
    weights = np.linalg.solve(among.T + _NUGGET * np.eye(len(ages)), toward.T[:, :, None])[:, :, 0].T
    variance = products[:, 0] / (~np.isnan(values) @ recency)
    left = np.maximum(1 - (weights * toward).sum(axis=0), 0) * variance[owners]
    found = centre[owners] + (weights * zeroed(met)).sum(axis=0), np.sqrt(left), zeroed(correlations.at(ahead))
    return Kriged._make(each.astype(values.dtype) for each in found)
