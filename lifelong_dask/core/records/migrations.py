"""From the JSON of an earlier format to that of the present one, at load. No other module knows an earlier format.

Each kind of document has a step from every released format to the next. A step changes the parsed JSON in place.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lifelong_dask.core.holiday_calendars import holiday_dates, listed_dates, year_of

# Of stores, priors and runs.
FORMAT_VERSION = 4
Json = dict[str, Any]
Steps = Sequence[Callable[[Json], None]]
_SEASON_WORDS = ("place in a cycle of", "position in a season of")


def migrate(body: Json, version: int, steps: Steps) -> None:
    for step in steps[version - 1 :]:
        step(body)


def _rename(record: Json | None, **new_names: str) -> None:
    for old, new in new_names.items():
        if record and old in record:
            record[new] = record.pop(old)


def _priors_in(model: Json) -> Iterator[Json]:
    waiting = [model["prior"], *([model["promise"]["baseline"]] if model.get("promise") else [])]
    while waiting:
        yield (prior := waiting.pop())
        waiting += [*prior.get("priors", ()), *(member["prior"] for member in prior.get("members", ()))]


def _prior_from_1(model: Json) -> None:
    """It did not keep the columns' ranges. Three standard deviations around the mean stand in for them."""
    encoding = model["encoding"]
    encoding |= {"raw_kinds": {each["name"]: each["kind"] for each in encoding["features"]}, "ranges": {}}
    for feature in (each for each in encoding["features"] if each["kind"] != "text"):
        term = feature["terms"][0]
        # Which two values a column had is not known either.
        term["continuous"] = term["spread"] > 0
        encoding["ranges"][feature["name"]] = [term["mean"] + side * 3 * term["spread"] for side in (-1, 1)]


def _prior_from_2(model: Json) -> None:
    """It had a field for each of PL-F's terms, and no frequency."""
    _recipe_from_2(recipe := model["encoding"]["recipe"])
    if recipe.get("roles", {}).get("time"):
        recipe["clock"] = {"unit": "unknown", "step": 1, "origin": 0}
    if model.get("promise"):
        model["promise"]["tasks"] = model["tasks"]
    for prior in (each for each in _priors_in(model) if each["form"] == "gaussian"):
        weights = {name: prior.pop(name, None) for name in ("mean", "root", "mean_errors")}
        terms = [{"form": "weights", **weights}, *prior.pop("effects", [])]
        if drift := prior.pop("drift", None):
            terms.append({"form": "drift", **drift})
        curves = dict(prior.pop("curves"), form="curves", weights=prior.pop("curve_weights"))
        if curves["weights"]:
            _rename(curves, columns="inputs", bent="smoothed")
            terms.append(curves)
        noise = prior.pop("noise")
        family = {"name": "binary", "shape": {}} if noise is None else {"name": "gaussian", "shape": {"noise": noise}}
        prior |= {"family": prior.get("family") or family, "terms": [*terms, {"form": "exposure"}]}


def _recipe_from_2(recipe: Json) -> None:
    """`floor` stood for three settings."""
    if (floor := recipe.pop("floor", None)) is not None:
        logarithmic = recipe.get("family_name") in ("positive", "count")
        recipe |= {"nonnegative": True, "least_target": floor if logarithmic else None, "damped": logarithmic}


def _prior_from_3(model: Json) -> None:
    """Fields had other names, and there was no panel."""
    for encoding in (model["encoding"], *(member["encoding"] for member in model["prior"].get("members", ()))):
        _recipe_from_3(encoding["recipe"])
        _holidays_from_3(encoding)
        encoding.pop("compresses_distances", None)
        for feature in (each for each in encoding["features"] if each["name"] not in encoding["raw_kinds"]):
            feature["name"] = feature["name"].replace(*_SEASON_WORDS)
        empty = [name for name, kind in encoding["raw_kinds"].items() if kind != "text"]
        encoding["ranges"] = dict.fromkeys(empty, (0, 0)) | encoding["ranges"]
    for prior in _priors_in(model):
        _rename(prior, description="featurizer", made_up="pseudo_counts", cycles="seasonal_periods")
        _frequency_from_3(prior.get("featurizer", prior).get("reader") or {})
        for mixing in prior.get("mixings", ()):
            _rename(mixing, sharpness="inverse_temperature")
    if model["prior"]["form"] == "stack":
        model["prior"]["form"] = model["settings"]["method"] = "ensemble"
    if choice := model["choice"]:
        model["choice"] = {name: value for name, value in choice.items() if name not in ("fits", "cut_short")}
        choice["compared"][0]["method"] = choice["compared"][0]["method"].replace("stack(", "ensemble(")
    for estimate in model.get("estimates") or ():
        estimate["term"] = estimate["term"].replace(*_SEASON_WORDS)
    for share in model.get("dependence") or ():
        _rename(share, place="index")
    (model.get("options") or {}).pop("budget", None)
    _rename(model, widening="interval_calibration", sharpness="inverse_temperature")
    _rename(model, promise="validation_loss", usual_scores="reference_scores")


def _recipe_from_3(recipe: Json) -> None:
    _frequency_from_3(recipe)
    if frequency := recipe.pop("frequency", None):
        recipe["panel"] = {"frequency": frequency}
    _rename(recipe, attributes="static_covariates")
    for derived in recipe.get("derived", ()):
        _rename(derived, cycles="harmonic")


def _frequency_from_3(owner: Json) -> None:
    _rename(owner, clock="frequency")
    _rename(frequency := owner.get("frequency") or {}, cycles="seasonal_periods")
    if days_off := frequency.pop("days_off", None):
        frequency["closed"] = [[7, days_off]]


def _holidays_from_3(encoding: Json) -> None:
    """It kept only the names. One that the `holidays` package has changed since goes to the most alike of the new."""
    roles = encoding["recipe"].get("roles", {})
    if not (given := roles.get("holidays")):
        return
    if not given["code"]:
        encoding["recipe"]["panel"]["holidays"] = listed_dates(tuple(map(tuple, given["days"])))
        return
    dates = holiday_dates(given["code"], *(year_of(time // 86_400) for time in encoding["ranges"][roles["time"]]))
    levels = [level for each in encoding["features"] if each["name"].endswith(": holiday") for level in each["levels"]]
    then = {re.sub(r"^(before|after) | \((observed|estimated).*", "", level) for level in levels} - {"none"}
    now, names = {key for _, key in dates.days}, dict[str, str]()
    for name in sorted(then - now):
        names |= dict.fromkeys(difflib.get_close_matches(name, sorted(now - then - names.keys()), 1, 0.5), name)
    renamed = {
        part: tuple((day, names.get(key, key)) for day, key in getattr(dates, part)) for part in ("days", "observed")
    }
    encoding["recipe"]["panel"]["holidays"] = dates.model_copy(update=renamed)


def _store_from_1(manifest: Json) -> None:
    """It kept an id such as 7.0 as it was spelled, so later files must be read that way too."""
    manifest["table"]["whole_numbers"] = False


def _unchanged(body: Json) -> None:
    pass


PRIOR: Steps = (_prior_from_1, _prior_from_2, _prior_from_3)
STORE: Steps = (_store_from_1, _unchanged, _unchanged)
RUN: Steps = (
    _unchanged,
    lambda run: _recipe_from_2(run["settings"]["recipe"]),
    lambda run: _recipe_from_3(run["settings"]["recipe"]),
)


def migrate_task_arrays(arrays: Json, version: int) -> None:
    """Before format 3, kept tasks had no covariates and no sums for their levels, and before 4 no lives."""
    if version < 3:
        arrays["profiles.labels"] = np.frombuffer(b"[]", dtype=np.uint8)
        for name in [name for name in arrays if name.endswith(".sizes")]:
            arrays[name.removesuffix("sizes") + "level_sums"] = np.full((len(arrays[name]), 2), np.nan)
    if version < 4:
        # As of series that have had every period up to their last.
        latest, never = arrays["states.latest"], np.zeros(len(arrays["states.latest"]))
        arrays |= {"lives.first": latest, "lives.previous": latest, "lives.latest": latest, "lives.rows": never + 1}
        arrays |= {"lives.gaps": np.ones((len(latest), 3)), "lives.repeated": never, "lives.crowded": never}
        arrays["lives.slots"] = np.zeros((len(latest), 3), dtype=np.uint64)
