"""Learning a prior from a source, certifying one, and selecting features."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.encoding.data import TaskData
from lifelong_dask.evaluation.splits import Support
from lifelong_dask.evaluation.validation import Scheme
from lifelong_dask.methods.registry import Method
from lifelong_dask.selection import certification, features
from lifelong_dask.selection.learning import Learner
from lifelong_dask.selection.model import Model
from lifelong_dask.settings import CertifySettings, FitSettings, LearningOptions, SelectSettings
from lifelong_dask.stages.dataset import Dataset, opened
from lifelong_dask.stages.describe import prior_info
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output
from lifelong_dask.store.spreadsheets import write_csv


def learning_plan(options: LearningOptions) -> tuple[Method, Scheme]:
    scheme = Scheme(options.cv, options.cv_over, options.folds, Support(options.support), options.seed)
    return Method.parse(options.method), scheme


def origin(dataset: Dataset, options: LearningOptions) -> str:
    request = options.model_dump_json(include=set(LearningOptions.model_fields)) + dataset.recipe.model_dump_json()
    return f"{dataset.store.fingerprint}-{hashlib.sha256(request.encode()).hexdigest()[:16]}"


def _labelled(model: Model, dataset: Dataset) -> Model:
    schema = dataset.store.schema
    return replace(model, task_column=schema.task or "task", missing=schema.missing, categorical=schema.categorical)


def learn(dataset: Dataset, options: LearningOptions, cluster: Cluster) -> tuple[Model, TaskData]:
    method, scheme = learning_plan(options)
    data = dataset.data(cluster, options.seed, sequential=method.name == "ella")
    model = Learner(data, dataset.recipe, scheme).learn(method)
    return replace(_labelled(model, dataset), origin=origin(dataset, options)), data


def fit(settings: FitSettings) -> dict[str, Any]:
    learning_plan(settings)
    priors.check_destination(settings.out)
    if settings.task_models:
        check_output(settings.task_models, settings.out, *settings.source)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        model, data = learn(dataset, settings, cluster)
        if settings.task_models:
            write_csv(settings.task_models, _task_models(data, model))
    priors.save(model, settings.out)
    return prior_info(model, settings.out) | {"notes": [*dataset.notes, *model.warnings]}


def _task_models(data: TaskData, model: Model) -> Iterator[pd.DataFrame]:
    for table in data.tables():
        weights = np.concatenate([model.prior.adapt(piece).weights for piece in model.encoding.block(table).pieces()])
        yield model.coefficient_frame(table.tasks, weights).reset_index(allow_duplicates=True)


def certify(settings: CertifySettings) -> dict[str, Any]:
    support = None if settings.support is None else Support(settings.support)
    terms = certification.Terms(support, settings.cap, settings.delta, settings.held_out, settings.seed)
    method = Method.parse(settings.method)
    if settings.out:
        priors.check_destination(settings.out)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        data = dataset.data(cluster, settings.seed, sequential=method.name == "ella")
        model, certificate = certification.certify(data, dataset.recipe, method, terms, dataset.paper is not None)
    if settings.out:
        priors.save(replace(_labelled(model, dataset), certificate=certificate), settings.out)
    return certificate | {
        "dataset": dataset.name,
        "prior": settings.out,
        "notes": [*dataset.notes, *model.warnings],
    }


def select_features(settings: SelectSettings) -> dict[str, Any]:
    scheme = Scheme(support=Support(settings.support), seed=settings.seed)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        data = dataset.data(cluster, settings.seed)
        selection = features.select_features(data, dataset.recipe, settings.search, settings.count, scheme)
    return selection | {"notes": dataset.notes}
