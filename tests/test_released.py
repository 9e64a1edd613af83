"""A program written against a release keeps working, and keeps its numbers."""

import json

import pytest

from tests.golden import cases, terms
from tests.helpers import quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
RECORDED = cases.recorded()
LONG = {"estimator classification pl-f:hyperprior=flat", "commands classification others", "commands regression others"}
# Removed on purpose, with an upgrade step in the changelog.
REMOVED = {"budget", "--budget"}


def assert_holds(now, then, tolerance, where="result"):
    """Keys may be added. Everything that was there is as it was."""
    if isinstance(then, dict):
        for key, value in then.items():
            # A run's answer and why a search stopped are wording, and its last gradient is what rounding left.
            if key in ("format_version", "answer", "gradient_norm") or (key == "reason" and "gradient_norm" in then):
                assert type(now[key]) is type(value), where
                continue
            assert_holds(now[key], value, tolerance, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, tolerance, f"{where}[{place}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=tolerance, abs=tolerance, nan_ok=True), where
    else:
        assert now == then, where


@pytest.mark.parametrize("name", quick_for(cases.CASES, *(set(cases.CASES) - LONG)))
def test_results_are_as_released(name):
    then = RECORDED[name]
    tolerance = 1e-9
    if name.endswith("auto"):
        # It may choose anything, and keeps its keys.
        now = cases.plain(cases.CASES[name]())
        assert set(then) <= set(now)
        assert all(set(own) <= set(now[key]) for key, own in then.items() if isinstance(own, dict))
        return
    if "smooth" in name and "fit" in then:
        # The released weights left the curves out, and could have the wrong sign.
        then = then | {"fit": {key: value for key, value in then["fit"].items() if key != "weights"}}
    if "solver=" in name:
        # First-order searches amplify rounding, so their paths differ between processors.
        then = {key: then[key] for key in ("coef_", "new")}
        tolerance = 1e-4
    elif not (then.get("convergence_") or {}).get("converged", True):
        # A search that ran into its iteration limit has no exact answer. Its weights move along a ridge, at one height.
        now = cases.plain(cases.CASES[name]())
        assert_holds(now["log_likelihood_"], then["log_likelihood_"], 1e-4)
        assert_holds(now["coef_"], then["coef_"], 2e-2)
        return
    elif "flat" in name:
        # With no hyperprior, nothing but rounding decides how a category's indicators and the intercept share a level.
        tolerance = 1e-5
    assert_holds(cases.plain(cases.CASES[name]()), then, tolerance)


@pytest.mark.parametrize("name", terms.CASES)
def test_fits_with_further_terms_are_as_released(name):
    # A drift's gradient has finite differences in it, and heavy tails have a loose search for the modes. Both
    # magnify the order of a sum's terms.
    tolerance = 1e-6 if "time" in terms.CASES[name].keywords or "heavy" in name else 1e-9
    assert_holds(cases.plain(terms.CASES[name]()), terms.recorded()[name], tolerance)


@pytest.mark.parametrize("release", ["0515d4d", "8e284d6"])
def test_names_signatures_and_flags_are_as_released(release):
    now, then = cases.surface(), json.loads((cases.HERE / f"surface-{release}.json").read_text())
    assert set(then["names"]) <= set(now["names"])
    for command, flags in then["flags"].items():
        assert set(flags) - REMOVED <= set(now["flags"][command]), command
    for name, released in then["signatures"].items():
        # The estimators' support defaults to None, so that they can tell whether it was given, as the commands can.
        released = [
            [*was[:2], "None"] if was[:2] == ["support", "KEYWORD_ONLY"] else was
            for was in released
            if was[0] not in REMOVED
        ]
        present = now["signatures"][name]
        positional = [parameter for parameter in released if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert present[: len(positional)] == positional, name
        assert all(parameter in present for parameter in released), name
        added = [parameter for parameter in present if parameter not in released]
        assert all(default is not None for _, _, default in added), name
