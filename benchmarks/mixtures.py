"""The default against `pretrained` on simulated daily panels that mix what makes a shared model go wrong."""

import argparse
import warnings

import numpy as np
import pandas as pd

from benchmarks.common import one_core, target
from lifelong_dask import LifelongRegressor
from lifelong_dask.core.holiday_calendars import calendar_of
from lifelong_dask.core.numerics.quantiles import pinball

DECILES = np.arange(1, 10) / 10
_HORIZON = 28


def panel(seed: int) -> pd.DataFrame:
    """Stores in regions, with holidays, closed days, long runs of zeros, late openings and one to two years of rows."""
    rng = np.random.default_rng(seed)
    days = pd.date_range(
        pd.Timestamp("2021-01-01") + pd.Timedelta(days=rng.integers(365)), periods=rng.integers(365, 730) + _HORIZON
    )
    stores, time = int(rng.integers(5, 25)), np.arange(len(days))
    holiday = np.isin(days.date, list(calendar_of("DE", range(2021, 2025))))
    common = rng.normal(0, 0.2, 7)[days.day_of_week] + rng.uniform(0, 0.3) * np.sin(time / 58.1 + rng.uniform(0, 7))
    common += np.cumsum(rng.normal(0, 0.004, len(days))) + rng.normal(0, 0.5) * holiday
    closed = (holiday & (rng.random() < 0.6)) | ((days.day_of_week == 6) & (rng.random() < 0.5))
    size, frames = rng.uniform(0, 9), []
    for store in range(stores):
        level = size + rng.normal(0, 0.5) + common + np.cumsum(rng.normal(0, 0.005, len(days)))
        y = rng.poisson(np.exp(level + rng.normal(0, 0.1, len(days)))) * ~closed
        if rng.random() < 0.2:
            y[(start := rng.integers(len(days))) : start + rng.integers(30, 200)] = 0
        rows = pd.DataFrame({"store": store, "region": f"r{store % 3}", "day": days, "y": y})
        frames.append(rows[rng.integers(len(days) - 2 * _HORIZON) * (store > 0 and rng.random() < 0.25) :])
    return pd.concat(frames, ignore_index=True)


def ratio(seed: int) -> float:
    """Of the default's loss to that of `pretrained`: the larger of those for the deciles and for the mean."""
    rows = panel(seed)
    later = rows["day"] > rows["day"].max() - pd.Timedelta(days=_HORIZON)
    X, y, losses = rows.drop(columns="y"), rows["y"].to_numpy(), []
    for method in ("auto", "pretrained"):
        model = LifelongRegressor(method, time="day", horizon=_HORIZON, groups="region", holidays="DE")
        model.fit(X[~later], y[~later], "store")
        errors = y[later, None] - model.predict_quantiles(X[later], DECILES.tolist())
        losses.append([pinball(errors, DECILES).mean(), np.abs(y[later] - model.predict(X[later])).mean()])
    return float(np.max(np.divide(losses[0], losses[1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=300)
    ratios = []
    with one_core(), warnings.catch_warnings(action="ignore"):
        for seed in range(parser.parse_args().panels):
            ratios.append(ratio(seed))
            print(seed, round(ratios[-1], 3), flush=True)
    print(f"geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}")
    target("worst ratio", max(ratios), at_most=3)


if __name__ == "__main__":
    main()
