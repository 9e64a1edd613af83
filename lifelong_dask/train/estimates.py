"""The effects that a fit estimates for reporting: each term's, and each month's from the Fourier terms."""

import numpy as np

from lifelong_dask.core.errors import NUMERICAL_FAILURES
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import Estimate
from lifelong_dask.data.encoding.derived import MONTHS
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.panel.frequency import YEAR
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.mixed.one_vs_rest import relabelled
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.sandwich import estimate
from lifelong_dask.predict.model import Model


def contrasts_of(encoding: Encoding) -> dict[str, Floats]:
    """By name, the row that takes the weights to an effect in the user's units."""
    by_weight = encoding.coefficients(np.eye(encoding.dim))[0]
    found = dict(zip(encoding.term_names, by_weight.T, strict=True))
    middles, first = Column("date", (np.arange(12) + 0.5) * YEAR / 12), 0
    by_month: dict[str, Floats] = {}
    for feature in encoding.features:
        (source, how), span = encoding.recipe.inputs[feature.name], slice(first, first := first + len(feature.terms))
        if how and how.transform in ("sin", "cos") and not how.season:
            rows = by_month.setdefault(source, np.zeros((12, encoding.dim)))
            rows[:, span] = feature.encode(encoding.recipe.derive(how, middles)).T * encoding.unit
    for source, rows in by_month.items():
        found |= {f"{source}: month={month}": row for month, row in zip(MONTHS, rows - rows.mean(axis=0), strict=True)}
    return found


def learn_estimates(model: Model, sample: Table) -> tuple[Estimate, ...] | None:
    """None for a method other than PL-F, or where the rows do not determine them."""
    encoding, family, priors = model.encoding, model.family, model.prior.linear_priors()
    if not (encoding.recipe.intercept and encoding.terms):
        return None
    contrasts, batch, found = contrasts_of(encoding), encoding.batch(sample), []
    for output, prior in enumerate(priors):
        if not isinstance(prior, GaussianPrior):
            return None
        rows = relabelled(batch, family, output) if isinstance(family, Multiclass) else batch
        try:
            with np.errstate(all="ignore"):
                numbers = np.array(estimate(prior, rows, encoding.design, np.array(list(contrasts.values()))))
        except NUMERICAL_FAILURES:
            return None
        if not np.isfinite(numbers).all():
            return None
        found += [
            Estimate(term=term, output=output, value=value, error=error, df=df)
            for term, (value, error, df) in zip(contrasts, numbers.T.tolist(), strict=True)
        ]
    return tuple(found)
