"""A mixed model's tables, laid out as lme4 prints them."""

import json
from typing import Any, TypedDict

import pandas as pd

from lifelong_dask.app.report.calendar_order import in_calendar_order
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.phrases import number, plural, several
from lifelong_dask.predict.explain import mixed_tables
from lifelong_dask.predict.model import Model

_MOST_LINES = 60
_CRITERIA = {
    "ML": "maximum likelihood",
    "REML": "REML",
    "penalised": "maximum likelihood with a hyperprior (hyperprior=flat gives lme4's fit)",
}


class MixedModel(TypedDict):
    criterion: str
    # "model" or "clustered".
    errors: str
    # Empty where the likelihood is not exact.
    criteria: dict[str, float]
    fixed_effects: list[dict[str, Any]]
    variance_components: list[dict[str, Any]]
    correlations: list[dict[str, Any]]


def mixed_model(model: Model) -> MixedModel | None:
    if (table := model.mixed_table) is None:
        return None
    return {
        "criterion": table.criterion,
        "errors": table.errors,
        "criteria": mixed_tables.criteria(model),
        "fixed_effects": _records(mixed_tables.fixed_effects(model, 0.95)),
        "variance_components": _records(mixed_tables.variance_components(model, 0.95)),
        "correlations": _records(mixed_tables.correlations(model, 0.95)),
    }


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """What is missing or infinite becomes None."""
    return json.loads(frame.to_json(orient="records", double_precision=15))


def mixed_model_view(result: MixedModel, link: str, noun: str) -> View:
    text = f"Mixed model, fitted by {_CRITERIA[result['criterion']]}."
    if found := result["criteria"]:
        name = "Restricted log likelihood" if result["criterion"] == "REML" else "Log likelihood"
        text += f" {name} {found['log_likelihood']:,.2f}, AIC {found['aic']:,.1f}, BIC {found['bic']:,.1f}, "
        text += f"{plural(int(found['parameters']), 'parameter')}."
    yield text
    scale = "" if link == "identity" else f", on the scale of the {link}"
    lines = [
        [row["group"], _term(row), number(row["sd"]), _interval(row)]
        for row in in_calendar_order(result["variance_components"])
    ]
    yield _grid(f"Random effects{scale}", ["group", "term", "sd", "95% interval"], lines, (0, 1))
    if lines := [
        [_term(row), row["other"], f"{row['correlation']:.2f}", _interval(row, 2)] for row in result["correlations"]
    ]:
        yield _grid(
            f"Correlations between {several(noun)}", ["term", "with", "correlation", "95% interval"], lines, (0, 1)
        )
    lines = [
        [
            _term(row),
            number(row["estimate"]),
            number(row["error"], 3),
            _interval(row),
            number(row["df"], 3),
            _p_value(row["p_value"]),
        ]
        for row in in_calendar_order(result["fixed_effects"])
        # A season's Fourier terms mean nothing one by one.
        if ": sin of the " not in row["term"] and ": cos of the " not in row["term"]
    ]
    yield _grid(f"Fixed effects{scale}", ["term", "estimate", "error", "95% interval", "df", "p"], lines, (0,))
    if result["errors"] == "clustered":
        yield f"The errors are clustered by {noun}, and by period if there is a time. Each effect is taken as straight."
    else:
        test = (
            "t tests count the units that a term varies between"
            if result["fixed_effects"][0]["df"]
            else "tests are Wald's"
        )
        yield f"The errors are model-based: they hold if these random effects are the right ones. The {test}."


def _grid(title: str, header: list[str], lines: list[list[str]], text: tuple[int, ...]) -> Grid:
    rest = f" (the first {_MOST_LINES}; --json has all)" if len(lines) > _MOST_LINES else ""
    return Grid(title + rest, header, lines[:_MOST_LINES], text)


def _term(row: dict[str, Any]) -> str:
    against = (
        f" ({'at' if row['term'] == '(intercept)' else 'against'} {row['reference']})" if row.get("reference") else ""
    )
    return (f"{row['label']}: " if "label" in row else "") + row["term"] + against


def _interval(row: dict[str, Any], digits: int = 4) -> str:
    return "" if row["lower"] is None else f"{number(row['lower'], digits)} to {number(row['upper'], digits)}"


def _p_value(chance: float) -> str:
    return "<0.0001" if chance < 1e-4 else f"{chance:.4f}"
