"""From the JSON of an earlier format to that of the present one, at load. No other module knows an earlier format.

Each kind of document has a step from every released format to the next. A step changes the parsed JSON in place.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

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
    """Fields had other names."""
    for encoding in (model["encoding"], *(member["encoding"] for member in model["prior"].get("members", ()))):
        _recipe_from_3(encoding["recipe"])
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
    _rename(recipe, attributes="static_covariates")
    for derived in recipe.get("derived", ()):
        _rename(derived, cycles="harmonic")


def _frequency_from_3(owner: Json) -> None:
    _rename(owner, clock="frequency")
    _rename(owner.get("frequency"), cycles="seasonal_periods")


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
    """Of a prior that kept its tasks. Before format 3 they had no covariates, and no sums for their levels."""
    if version < 3:
        arrays["profiles.labels"] = np.frombuffer(b"[]", dtype=np.uint8)
        for name in [name for name in arrays if name.endswith(".sizes")]:
            arrays[name.removesuffix("sizes") + "level_sums"] = np.full((len(arrays[name]), 2), np.nan)
