"""A mixed model's tables as data frames, with confidence intervals at any level."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.records.inference import MixedTable, VarianceComponent
from lifelong_dask.models.prediction.predictive import check_level
from lifelong_dask.predict.model import Model

_DENSITIES = ("gaussian", "positive", "heavy")


def table_of(model: Model) -> MixedTable:
    if model.mixed_table is None:
        raise InputError(f"This prior ({model.method}) has no tables of a mixed model. Fit with pl-f or auto.")
    return model.mixed_table


def _frame(model: Model, records: Any, columns: list[str], rows: list[list[Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=columns)
    if model.output_labels:
        frame.insert(0, "label", [model.output_labels[each.output] for each in records])
    return frame


def fixed_effects(model: Model, level: float) -> pd.DataFrame:
    check_level(level)
    effects, rows = table_of(model).effects, []
    for each in effects:
        df = each.df or math.inf
        reach = each.error * scipy.special.stdtrit(df, (1 + level) / 2)
        p_value = 2 * scipy.special.stdtr(df, -abs(each.value) / max(each.error, 1e-300))
        rows.append(
            [each.term, each.reference, each.value, each.error, each.value - reach, each.value + reach, df, p_value]
        )
    return _frame(model, effects, ["term", "reference", "estimate", "error", "lower", "upper", "df", "p_value"], rows)


def variance_components(model: Model, level: float) -> pd.DataFrame:
    check_level(level)
    components = table_of(model).components
    rows = [
        [each.group or model.form.task_column, each.term, each.deviation, *_ends(each, level)] for each in components
    ]
    return _frame(model, components, ["group", "term", "sd", "lower", "upper"], rows)


def _ends(component: VarianceComponent, level: float) -> tuple[float, float]:
    """Of the profile likelihood of a balanced design with the same error and as many levels.

    There the levels' means scatter by the variance plus a known part, and that sum is a scaled chi-square.
    """
    variance, error = component.deviation**2, component.error
    if error is None:
        return math.nan, math.nan
    total = max(variance, error * math.sqrt((component.levels or 0) / 2), 1e-300)
    drop = scipy.special.chdtri(1, 1 - level) / max(2 * (total / error) ** 2, 1.0)
    ratios = [-scipy.special.lambertw(-math.exp(-1 - drop), branch).real for branch in (-1, 0)]
    lower, upper = (math.sqrt(max(variance + total * (1 / ratio - 1), 0.0)) for ratio in ratios)
    return lower, upper


def correlations(model: Model, level: float) -> pd.DataFrame:
    """The intervals are symmetric in Fisher's z."""
    check_level(level)
    found, rows = table_of(model).correlations, []
    for each in found:
        value = float(np.clip(each.value, -0.999999, 0.999999))
        reach = scipy.special.ndtri((1 + level) / 2) * each.error / (1 - value**2)
        rows.append(
            [model.form.task_column, *each.terms, each.value, *np.tanh(math.atanh(value) + np.array([-reach, reach]))]
        )
    return _frame(model, found, ["group", "term", "other", "correlation", "lower", "upper"], rows)


def criteria(model: Model) -> dict[str, float]:
    table = table_of(model)
    if (likelihood := table.log_likelihood) is None:
        return {}
    aic, bic = (cost * table.parameters - 2 * likelihood for cost in (2, math.log(model.rows)))
    return {"parameters": table.parameters, "log_likelihood": likelihood, "aic": aic, "bic": bic}


def compared(one: Model, other: Model) -> pd.DataFrame:
    """The smaller model first. The test is valid only if that is a special case of the larger."""
    models = sorted((one, other), key=lambda model: table_of(model).parameters)
    tables = [table_of(model) for model in models]
    if any(table.log_likelihood is None or table.criterion == "penalised" for table in tables):
        raise InputError(
            "Fits are compared by their greatest likelihood. Fit both with pl-f:hyperprior=flat, and without curves, "
            "trees, local trends or unordered classes."
        )
    first, second = (
        [
            model.rows,
            *(
                model.encoding.moments.get(model.encoding.recipe.target)
                or (term.mean for term in model.encoding.target.terms)
            ),
        ]
        for model in models
    )
    if len(first) != len(second) or not np.allclose(first, second, rtol=1e-9, atol=1e-12):
        raise InputError("The two were fitted to different rows or targets, so their likelihoods cannot be compared.")
    if (one.family.name in _DENSITIES) != (other.family.name in _DENSITIES):
        raise InputError("The likelihood of a count cannot be compared with that of a continuous target.")
    fixed = [(table.criterion, [effect.term for effect in table.effects]) for table in tables]
    if "REML" in (table.criterion for table in tables) and fixed[0] != fixed[1]:
        raise InputError(
            "REML fits can be compared only with each other, and with the same fixed effects. Use hyperprior=flat."
        )
    frame = pd.DataFrame([{"method": model.method, "family": model.family.name, **criteria(model)} for model in models])
    frame["chi_square"], frame["df"] = 2 * frame["log_likelihood"].diff(), frame["parameters"].diff()
    nested = (frame["df"] > 0) & (one.family.name == other.family.name)
    return frame.assign(p_value=scipy.special.chdtrc(frame["df"].where(nested), frame["chi_square"].clip(lower=0)))
