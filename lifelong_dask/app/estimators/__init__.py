"""The scikit-learn style face. Import its names from `lifelong_dask`."""

from lifelong_dask.app.estimators.lifelong import LifelongClassifier, LifelongRegressor, load
from lifelong_dask.app.estimators.scoring import few_shot_scorer
from lifelong_dask.app.estimators.task_models import TaskClassifier, TaskRegressor

__all__ = ["LifelongClassifier", "LifelongRegressor", "TaskClassifier", "TaskRegressor", "few_shot_scorer", "load"]
