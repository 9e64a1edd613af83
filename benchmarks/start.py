"""The README's commands as a new user meets them: the first `forecast`, which compiles, and `predict`."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import lifelong_dask
from benchmarks.common import target, timed

_DATA = Path(__file__).parents[1] / "data"
_LIFELONG = ("-m", "lifelong_dask")
_ROLES = ("--task", "store", "--target", "sales", "--time", "day")
_FORECAST = (
    "forecast",
    _DATA / "stores.csv",
    *_ROLES,
    "--horizon",
    "7",
    "--future",
    _DATA / "plans.csv",
    "--out",
    "f.html",
)
_FIT = ("fit", _DATA / "stores.csv", *_ROLES, "--out", "prior.json")
_PREDICT = ("predict", "prior.json", "--support", _DATA / "new_stores.csv", "--query", _DATA / "next_days.csv")


def main() -> None:
    # As an installer does.
    compileall.compile_dir(Path(lifelong_dask.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments: str | Path) -> float:
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            command = [sys.executable, *arguments]
            return timed(subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True)[0]

        first, second = (seconds(*_LIFELONG, *_FORECAST) for _ in range(2))
        seconds(*_LIFELONG, *_FIT)
        quick = (*_PREDICT, "--out", "p.csv"), (*_FORECAST[:-1], "f.csv", "--method", "pretrained")
        rounds = [
            (*(seconds(*_LIFELONG, *command) for command in quick), seconds("-c", "import pandas, pyarrow"))
            for _ in range(5)
        ]
    predict, pretrained, imports = map(min, zip(*rounds, strict=True))
    print(f"forecast: {first:.1f} s, then {second:.1f} s")
    print(f"predict: {predict:.2f} s, pretrained {pretrained:.2f} s, imports {imports:.2f} s (best of 5)")
    target("first forecast / second", first / second, at_most=1.5)
    target("second forecast / importing pandas and pyarrow", second / imports, at_most=10)
    target("forecast with pretrained / importing pandas and pyarrow", pretrained / imports, at_most=3)
    target("predict / importing pandas and pyarrow", predict / imports, at_most=2)


if __name__ == "__main__":
    main()
