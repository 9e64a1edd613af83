"""`lifelong select-features`: find the features that matter."""

import shlex

from lifelong_dask.app.commands.options import SelectOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.phrases import number, plural, with_error
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.models.registry import Method
from lifelong_dask.train.feature_selection import Selection, select_features
from lifelong_dask.train.learning import Request
from lifelong_dask.train.validation.folds import Scheme
from lifelong_dask.train.validation.splits import Support


class Selected(Selection):
    notes: list[str]


def execute(settings: SelectOptions) -> Selected:
    request = Request(Method("pl-g"), Scheme(support=Support(settings.support), seed=settings.seed))
    with Cluster(settings) as cluster:
        dataset = Dataset.open(settings, cluster)
        data, recipe, notes, _ = dataset.read(cluster, request)
        selection = select_features(data, recipe, settings.search, settings.count, request.scheme)
    return {**selection, "notes": [*dataset.notes, *notes]}


def view(result: Selected) -> View:
    rows, before = [], None
    for step in result["path"]:
        now = set(step["features"])
        change = (
            "start" if before is None else f"add {min(now - before)}" if now - before else f"drop {min(before - now)}"
        )
        rows.append([change, str(len(now)), number(step["loss"]), "chosen" if now == set(result["features"]) else ""])
        before = now
    yield f"Use --features {shlex.quote(','.join(result['features']))}"
    test = result["test"]
    yield (
        f"On {plural(test['tasks'], 'task')} that took no part in the search: {number(test['selected'])} with the "
        f"chosen features, {number(test['all'])} with all (gain {with_error(test['gain'], test['error'])})."
    )
    yield Grid(f"{result['search']} search, on held-out tasks", ["step", "features", result["loss"], ""], rows, (0, 3))
