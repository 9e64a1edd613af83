"""Learn a prior from many small related data sets, adapt it to a new one, and certify the result.

The public names are those in `__all__`. They load on first use, so importing the package is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lifelong_dask._version import __version__
from lifelong_dask.core.errors import DamagedStoreError, DataWarning, InputError, LifelongError

if TYPE_CHECKING:
    from lifelong_dask.app.api import (
        backtest,
        certify,
        evaluate,
        explain,
        fit,
        forecast,
        forget,
        info,
        ingest,
        online,
        open_store,
        plan,
        predict,
        prune,
        reproduce,
        rollback,
        run,
        select_features,
        synth,
        update,
        verify,
    )
    from lifelong_dask.app.estimators import (
        LifelongClassifier,
        LifelongRegressor,
        TaskClassifier,
        TaskRegressor,
        few_shot_scorer,
        load,
    )
    from lifelong_dask.core.convergence import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "DamagedStoreError",
    "DataWarning",
    "InputError",
    "LifelongClassifier",
    "LifelongError",
    "LifelongRegressor",
    "TaskClassifier",
    "TaskRegressor",
    "__version__",
    "backtest",
    "certify",
    "evaluate",
    "explain",
    "few_shot_scorer",
    "fit",
    "forecast",
    "forget",
    "info",
    "ingest",
    "load",
    "online",
    "open_store",
    "plan",
    "predict",
    "prune",
    "reproduce",
    "rollback",
    "run",
    "select_features",
    "synth",
    "update",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "estimators" if name[0].isupper() or name in ("load", "few_shot_scorer") else "api"
    module = "errors" if name == "ConvergenceWarning" else module
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
