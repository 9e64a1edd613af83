"""Learn a prior from many small related data sets, adapt it to a new one, and certify the result.

The public names are those in `__all__`. They load on first use, so importing the package is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lifelong_dask._version import __version__
from lifelong_dask.core.errors import DamagedStoreError, DataWarning, InputError, LifelongError

if TYPE_CHECKING:
    from lifelong_dask.app.api import *  # noqa: F403
    from lifelong_dask.app.estimators.lifelong import LifelongClassifier, LifelongRegressor, load
    from lifelong_dask.app.estimators.scoring import few_shot_scorer
    from lifelong_dask.app.estimators.task_models import TaskClassifier, TaskRegressor
    from lifelong_dask.core.convergence import ConvergenceWarning

__all__ = [
    "ConvergenceWarning", "DamagedStoreError", "DataWarning", "InputError", "LifelongClassifier", "LifelongError",
    "LifelongRegressor", "TaskClassifier", "TaskRegressor", "__version__", "aside", "backtest", "certify", "evaluate",
    "explain", "few_shot_scorer", "fit", "forecast", "forget", "info", "ingest", "load", "online", "open_store", "plan",
    "predict", "prune", "reproduce", "rollback", "run", "select_features", "synth", "update", "verify",
]  # fmt: skip
# Where the names are that are no commands.
_MODULES = {
    **dict.fromkeys(("LifelongClassifier", "LifelongRegressor", "load"), "app.estimators.lifelong"),
    **dict.fromkeys(("TaskClassifier", "TaskRegressor"), "app.estimators.task_models"),
    "few_shot_scorer": "app.estimators.scoring",
    "ConvergenceWarning": "core.convergence",
}
# These are parts of the package as well as functions. A part's first import binds its name here, so that is done now
# and undone, which leaves the name to the function.
for _part in ("predict", "evaluate"):
    importlib.import_module(f"{__name__}.{_part}")
    del globals()[_part]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'app.api')}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
