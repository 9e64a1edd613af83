"""The columns that `predict` and `forecast` write for a row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.predict.model import Model


def output_names(model: Model, quantiles: Sequence[float] = ()) -> tuple[str, ...]:
    if quantiles and (model.class_names or not model.has_uncertainty):
        cause = "classes have none" if model.class_names else f"{model.method} gives none. Fit with pl-f or auto"
        raise InputError(f"--quantiles cannot be answered: {cause}.")
    if not model.has_uncertainty:
        return ("prediction",)
    if len(model.class_names) > 2:
        return ("prediction", *(f"probability_{name}" for name in model.class_names))
    if model.class_names:
        return ("prediction", "probability")
    return ("prediction", "lower", "upper", *(f"q{level:.10g}" for level in quantiles))


def output_columns(model: Model, predictive: Predictive, level: float, quantiles: Sequence[float]) -> dict[str, Any]:

    names = output_names(model, quantiles)
    values: list[Any]
    if classes := model.encoding.recipe.classes:
        chances = np.empty((0, 0)) if predictive.probabilities is None else predictive.probabilities.T
        likeliest = np.array(model.class_names)[predictive.likeliest()]
        values = [likeliest, *(chances if len(chances) != 2 else [chances[np.argsort(classes)[1]]])]
    else:
        values = [predictive.mean, *(predictive.interval(level) or ())]
        values += list(np.asarray(predictive.quantiles(quantiles)).T) if quantiles else []
    return dict(zip(names, values, strict=True))
