"""From the JSON of earlier formats to that of the present one. Anything else passes through unchanged."""

from typing import Any


def with_terms(stored: Any) -> Any:
    """Formats 1 and 2 have a field for each of PL-F's parts. Format 1 names no family."""
    if not isinstance(stored, dict) or not {"mean", "root", "noise", "curves", "curve_weights"} <= stored.keys():
        return stored
    rest = dict(stored)
    weights = {name: rest.pop(name, None) for name in ("mean", "root", "mean_errors")}
    terms = [{"form": "weights", **weights}, *rest.pop("effects", [])]
    if drift := rest.pop("drift", None):
        terms.append({"form": "drift", **drift})
    curves = dict(rest.pop("curves"), form="curves", weights=rest.pop("curve_weights"))
    if curves["weights"]:
        renamed = {"columns": "inputs", "bent": "smoothed"}
        terms.append({renamed.get(name, name): value for name, value in curves.items()})
    noise = rest.pop("noise")
    unnamed = {"name": "binary", "shape": {}} if noise is None else {"name": "gaussian", "shape": {"noise": noise}}
    return rest | {"family": rest.get("family") or unnamed, "terms": [*terms, {"form": "exposure"}]}


def with_floor_split(stored: Any) -> Any:
    """In format 2, a recipe's `floor` stands for three settings."""
    if not isinstance(stored, dict) or "floor" not in stored:
        return stored
    rest = dict(stored)
    if (floor := rest.pop("floor")) is None:
        return rest
    logarithmic = rest.get("family_name") in ("positive", "count")
    return rest | {"nonnegative": True, "least_target": floor if logarithmic else None, "damped": logarithmic}
