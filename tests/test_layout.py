"""The package's parts install whole, and hide none of its public names."""

import subprocess
import sys
import tomllib

from tests.helpers import ROOT


def test_every_package_is_listed_for_installation():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "lifelong_dask").rglob("__init__.py")}
    assert set(listed) == found | {"lifelong_dask.flows"}


def test_predict_and_evaluate_stay_functions_after_the_parts_of_those_names_are_loaded():
    code = "import lifelong_dask.evaluate.backtest, lifelong_dask as it\n"
    code += "print(it.predict.__module__, it.evaluate.__module__)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["lifelong_dask.app.api"] * 2
