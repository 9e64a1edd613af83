"""Simulated tables whose effects are known, and the checks of what is said about them."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

import lifelong_dask
from lifelong_dask import LifelongClassifier, LifelongRegressor


class Known(NamedTuple):
    frame: pd.DataFrame
    options: dict
    # By column: the effect of one unit on the link's scale, or "falls, rises" or "rises, falls".
    effects: dict
    link: str = "identity"


def _grid(tasks, times):
    return pd.MultiIndex.from_product([range(tasks), times], names=["task", "time"]).to_frame(False)


def closed_days(rng):
    frame = _grid(tasks := int(rng.integers(8, 25)), pd.date_range("2022-01-01", periods=rng.integers(200, 460)))
    day = (frame["time"] - frame["time"][0]).dt.days
    frame["promotion"] = (
        (rng.random(len(frame)) < 0.3) * 1 if rng.random() < 0.5 else (rng.random(70) < 0.4)[day // 7] * 1
    )
    frame["idle"] = rng.normal(size=len(frame))
    eta = rng.normal(6, 0.6, tasks)[frame["task"]] + rng.normal(0, 0.1, 7)[day % 7] + rng.normal(0, 0.03, 460)[day]
    sales = np.exp(eta + 0.33 * frame["promotion"] + rng.normal(0, 0.15, len(frame))).round()
    closed = (frame["time"].dt.day_of_week == 6) | (rng.random(460) < 0.03)[day] | (rng.random(len(frame)) < 0.02)
    return Known(
        frame.assign(y=sales * ~closed), {"time": "time", "horizon": 7}, {"promotion": 0.33, "idle": 0.0}, "log"
    )


def hourly(rng):
    frame = _grid(tasks := int(rng.integers(1, 4)), pd.date_range("2022-03-01", periods=24 * 90, freq="h"))
    hour, day = frame["time"].dt.hour, (frame["time"] - frame["time"][0]).dt.days
    weather = pd.Series(rng.normal(0, 7, 90)).ewm(alpha=0.5).mean().to_numpy()
    frame["temperature"] = 17 + weather[day] - 4 * np.cos(hour / 3.82) + rng.normal(0, 0.7, len(frame))
    frame["working"] = ((frame["time"].dt.day_of_week < 5) & (rng.random(90) > 0.03)[day]) * 1
    noise = pd.Series(rng.normal(0, 250, len(frame))).ewm(alpha=0.15).mean()
    load = 4000 + 500 * np.sin(hour / 3.82 - 2) + 600 * frame["working"] + 6 * (frame["temperature"] - 17) ** 2 + noise
    frame["y"] = load + rng.normal(0, 200, tasks)[frame["task"]]
    return Known(frame, {"time": "time", "horizon": 24}, {"working": 600.0, "temperature": "falls, rises"})


def _unordered(rng, rows):
    frame = _grid(tasks := int(rng.integers(30, 70)), range(rows)).drop(columns="time")
    frame[["age", "dose", "idle"]] = rng.normal(size=(len(frame), 3))
    frame["treated"] = rng.integers(2, size=tasks)[frame["task"]]
    bend = rng.choice([-0.5, 0.5])
    eta = (
        rng.normal(0, 0.6, tasks)[frame["task"]]
        + bend * (frame["age"] ** 2 - 1)
        - 0.5 * frame["dose"]
        + frame["treated"]
    )
    return (
        frame,
        eta,
        {"age": "falls, rises" if bend > 0 else "rises, falls", "dose": -0.5, "idle": 0.0, "treated": 1.0},
    )


def u_shaped(rng):
    frame, eta, effects = _unordered(rng, 15)
    return Known(frame.assign(y=eta + rng.normal(size=len(frame))), {}, effects)


def classes(rng):
    frame, eta, effects = _unordered(rng, 40)
    return Known(frame.assign(y=eta + rng.logistic(size=len(frame)) > 0), {}, effects, "logit")


def counts(rng):
    frame, eta, effects = _unordered(rng, 20)
    halved = {name: effect if isinstance(effect, str) else effect / 2 for name, effect in effects.items()}
    return Known(frame.assign(y=rng.poisson(np.exp(1 + eta / 2))), {"family": "count"}, halved, "log")


KINDS = (closed_days, hourly, u_shaped, classes, counts)


def judged(seed, method="auto"):
    """For each known effect: whether its sentence is wrong, whether it is found, and whether its interval covers."""
    known = KINDS[seed % len(KINDS)](np.random.default_rng(seed))
    frame, estimator = known.frame, LifelongClassifier if known.link == "logit" else LifelongRegressor
    model = estimator(method, **known.options).fit(frame.drop(columns="y"), frame["y"], "task")
    table, rows = model.effects().set_index("term"), []
    for column, truth in known.effects.items():
        (found,) = (row for term, row in table.iterrows() if re.fullmatch(rf"(log\()?{column}\b.*", term))
        words, covers = found["words"], np.nan
        shape = re.search(r"first (rise|fall)s? and then (rise|fall)s?:", words)
        clear = "not clearly different" not in words.partition(":")[0]
        if isinstance(truth, str):
            wrong = clear and (not shape or f"{shape[1]}s, {shape[2]}s" != truth)
        else:
            wrong = "first" in words or bool(clear and found["estimate"] * truth < 0)
            covers = found["lower"] <= truth <= found["upper"] if model.link_ == known.link else np.nan
        rows.append(
            {"column": column, "wrong": wrong, "found": clear if truth else np.nan, "covers": covers, "words": words}
        )
    return pd.DataFrame(rows).assign(kind=KINDS[seed % len(KINDS)].__name__), model


def plans(seed, method="auto"):
    """Whether 90% intervals hold what a promotion really adds, in all and in each row, and each region's total."""
    rng = np.random.default_rng(seed)
    frame = _grid(tasks := int(rng.integers(15, 40)), range(weeks := int(rng.integers(30, 60))))
    frame["region"] = (frame["task"] % 5).map("r{}".format)
    frame["promotion"] = (rng.random(len(frame)) < 0.25) * 1.0
    lifts = rng.normal(0.3, rng.choice([0.0, 0.05, 0.15]), tasks)[frame["task"]]
    eta = rng.normal(0, 0.5, tasks)[frame["task"]] + rng.normal(0, 0.1, (5, weeks))[frame["task"] % 5, frame["time"]]
    eta += rng.normal(0, 0.1, len(frame))
    sales = (lambda eta: 100 * np.exp(eta)) if seed % 2 else (lambda eta: 300 + 100 * eta)
    frame["y"], later = sales(eta + lifts * frame["promotion"]), frame["time"] >= weeks - 4
    model = LifelongRegressor(method, time="time", horizon=4)
    model.fit(frame[~later].drop(columns="y"), frame["y"][~later], "task")
    future, gain = frame[later].drop(columns="y"), (sales(eta + lifts) - sales(eta))[later]
    rows = model.forecast(future=future.assign(promotion=1.0), compare=future.assign(promotion=0.0))
    rows = future[["task", "time"]].merge(rows)
    model.save("prior.json", keep_tasks=True)
    options = {"future": future.assign(promotion=1.0), "compare": future.assign(promotion=0.0), "total_by": ""}
    (whole,) = lifelong_dask.forecast("prior.json", "total.json", **options)["shown"]
    regions = model.predict_total(future, by=["region", "time"])
    actual = frame[later].groupby(["region", "time"])["y"].sum().to_numpy()
    return {
        "difference in all": whole["difference_lower"] <= gain.sum() <= whole["difference_upper"],
        "difference in a row": pd.Series(np.asarray(gain))
        .between(rows["difference_lower"], rows["difference_upper"])
        .mean(),
        "total of a region": pd.Series(actual).between(regions["lower"], regions["upper"]).mean(),
    }
