"""The commands as functions.

Keyword arguments are the command's flags with underscores, and the result is what `--json` prints.
A source can also be a table of pandas, polars or pyarrow. What the command prints as a note is a `DataWarning` here.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from lifelong_dask.app.commands.registry import COMMANDS
from lifelong_dask.app.dispatch import call
from lifelong_dask.core.errors import DataWarning

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


_Path: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = "_Path | Sequence[_Path] | pd.DataFrame"
_Result: TypeAlias = dict[str, Any]


def _call(name: str, prefect: bool = False, **options: Any) -> _Result:
    declared: dict[str, Any] = {}
    with ExitStack() as stack:
        for key, value in options.items():
            if hasattr(value, "to_pandas") or hasattr(value, "collect_schema"):
                from lifelong_dask.io.readers.formats import as_pandas

                value = as_pandas(value)
            if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
                from lifelong_dask.io.readers.formats import write_frame

                options[key] = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data frame.parquet"
                write_frame(value, options[key])
                if key == "source" and name != "evaluate" and "categorical" not in options:
                    categories = value.select_dtypes("category").columns
                    declared["categorical"] = [str(name) for name in categories]
        result = call(COMMANDS[name], COMMANDS[name].settings.checked(**options, **declared), prefect)
    for note in result.get("notes", ()):
        warnings.warn(note, DataWarning, stacklevel=3)
    return result


def run(source: "_Source | None" = None, out: _Path | None = None, *, prefect: bool = True, **options: Any) -> _Result:
    """Measure whether transfer helps, and write the run's folder. The result's `answer` says it in words."""
    return _call("run", prefect, source=source, out=out, **options)


def reproduce(out: _Path, *, prefect: bool = True, **options: Any) -> _Result:
    """Redraw the paper's Figure 1."""
    return _call("reproduce", prefect, out=out, **options)


def update(inbox: _Path, store: _Path, prior: _Path, *, prefect: bool = True, **options: Any) -> _Result:
    """Take in the inbox's new and changed files, refit, and publish the prior."""
    return _call("update", prefect, inbox=inbox, store=store, prior=prior, **options)


def ingest(source: _Source, out: _Path, **options: Any) -> _Result:
    """Shard tables into a store, or with `append=True` add them to one."""
    return _call("ingest", source=source, out=out, **options)


def synth(out: _Path, **options: Any) -> _Result:
    """Write a synthetic environment. The result's `truth` holds its prior."""
    return _call("synth", out=out, **options)


def fit(source: _Source, out: _Path, **options: Any) -> _Result:
    """Learn a prior and save it. `load(out)` then gives it as an estimator."""
    return _call("fit", source=source, out=out, **options)


def predict(prior: _Path, query: "_Path | pd.DataFrame", out: _Path, **options: Any) -> _Result:
    """Adapt to each task in `support`, and write the query's rows with their predictions."""
    return _call("predict", prior=prior, query=query, out=out, **options)


def forecast(source: _Source, out: _Path, **options: Any) -> _Result:
    """Write the next periods of every task. `source` is a prior that kept its tasks, or rows to fit first."""
    return _call("forecast", source=source, out=out, **options)


def backtest(source: _Source, **options: Any) -> _Result:
    """Forecast from past origins, and score that beside the naive rules."""
    return _call("backtest", source=source, **options)


def explain(prior: _Path, **options: Any) -> _Result:
    """What a prior has learned. With `out`, also a page of plots."""
    return _call("explain", prior=prior, **options)


def evaluate(prior: _Path, source: _Source, **options: Any) -> _Result:
    """Score a prior on rows that came later. The result's `alarm` says whether it has gone stale."""
    return _call("evaluate", prior=prior, source=source, **options)


def rollback(prior: _Path, **options: Any) -> _Result:
    """Publish an earlier version of a prior again."""
    return _call("rollback", prior=prior, **options)


def forget(store: _Path, **options: Any) -> _Result:
    """Take the rows of a `file`, or of some `tasks`, out of a store. `prune` then removes them from the disk."""
    return _call("forget", store=store, **options)


def aside(store: _Path, **options: Any) -> _Result:
    """List what updates have set aside. `accept` or `discard` take the numbers of items, or "all"."""
    return _call("aside", store=store, **options)


def certify(source: _Source, **options: Any) -> _Result:
    """Learn on some tasks, and give guarantees for a new task from the others."""
    return _call("certify", source=source, **options)


def select_features(source: _Source, **options: Any) -> _Result:
    """Find the features that matter. The result's `features` can be passed to `fit`."""
    return _call("select-features", source=source, **options)


def plan(**options: Any) -> _Result:
    """Sample sizes for an accuracy, or the reverse.

    >>> plan(accuracy=0.1, hypotheses=1000)["bounds"][0]["size"]
    530
    """
    return _call("plan", **options)


def online(stream: "_Path | pd.DataFrame", **options: Any) -> _Result:
    """Run the perceptron on one task's rows, in their order."""
    return _call("online", stream=stream, **options)


def info(path: _Path) -> _Result:
    """Describe a store, a prior or a run's folder."""
    return _call("info", path=path)


def verify(store: _Path, **options: Any) -> _Result:
    """Check every block. The result's `damaged` names those that fail."""
    return _call("verify", store=store, **options)


def prune(store: _Path, *, keep: int | None = None) -> _Result:
    """Remove a store's earlier versions and unfinished writes, and with `keep` its priors' older versions.

    Nothing else may be using the store.
    """
    return _call("prune", store=store, keep=keep)


def open_store(store: _Path) -> "xr.Dataset":
    """The latest version of a store as one ragged data set, read into memory, with categories as text."""
    from lifelong_dask.io.store.ragged import as_dataset

    return as_dataset(os.fspath(store))
