"""A source made ready to learn from: in memory if it fits, and otherwise as blocks on workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Keys
from lifelong_dask.core.options import ColumnOptions, SourceOptions
from lifelong_dask.core.records.prior import Form
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.raw_tasks import MemoryData, TaskData, learn_encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.reading import Read, read_panel
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.evaluate.experiment.plan import draw_contrast
from lifelong_dask.io.catalogue.entries import PaperSetup, paper_setup
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.shards import Shard, StoredData, fill_statistics, shards_of, whole_table
from lifelong_dask.io.ingestion.inputs import locate
from lifelong_dask.io.ingestion.sharding import Loaded, staged
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.readers.reader import find_rows, with_roles
from lifelong_dask.io.store.tasks import Store, manifest_address
from lifelong_dask.predict.arrivals import with_known_tasks
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn
from lifelong_dask.train.notes import outlier_note


@dataclass(frozen=True)
class Dataset:
    source: Store | Loaded
    recipe: Recipe
    notes: list[str]

    @staticmethod
    def open(options: SourceOptions, cluster: Cluster) -> "Dataset":
        source, notes = staged(locate(options.source, options), cluster)
        return Dataset.of(source, options, notes, cluster)

    @staticmethod
    def of(
        source: Store | Loaded, options: ColumnOptions, notes: list[str], cluster: Cluster | None = None
    ) -> "Dataset":
        def mapped(function: Callable[..., Any], *arguments: Any) -> list[Any]:
            return source.map(
                cluster.workers_for(source.cells) if cluster and isinstance(source, Store) else InProcess(),
                function,
                *arguments,
            )

        paper = paper_setup(source.schema.catalogue)
        schema = with_roles(source.schema, options)
        if schema.key != source.schema.key:
            raise InputError("The store was made with another key. Give --key to ingest.")
        features = schema.features if paper and options.features is None else options.features
        recipe, left_out = Recipe.of(schema, source.summary, mapped, features)
        if paper:
            recipe = recipe.changed(standardize=False, intercept=paper.intercept, target_scale=paper.target_scale)
        return Dataset(source, recipe, [*notes, *left_out])

    def origin(self, request: Request, keep_tasks: bool = False) -> str:
        """A fingerprint of the data and of what is asked of it, so that a refit can be skipped."""
        asked = repr((request, keep_tasks)) + self.recipe.model_dump_json(exclude_defaults=True)
        return f"{self.source.fingerprint}-{hashlib.sha256(asked.encode()).hexdigest()[:16]}"

    def read(self, cluster: Cluster, request: Request) -> Read:
        return read_panel(self.data(cluster, request), self.recipe)

    def learn(self, read: Read, request: Request, keep_tasks: bool = False, reports: bool = True) -> Model:
        model = learn(read.data, read.recipe, request, reports)
        model = self.finished(replace(model, notes=(*read.notes, *model.notes)))
        return self.adopted(model, read.data, request, keep_tasks)

    def adopted(self, model: Model, data: TaskData, request: Request, keep_tasks: bool) -> Model:
        """The same prior, as a model of these rows."""
        model = replace(model.without_tasks(), files=self.files, origin=self.origin(request, keep_tasks))
        if not keep_tasks:
            return model
        source, schema = self.source, self.source.schema
        keys: list[Keys] = source.map(data.workers, _keys_in, schema) if schema.key else []
        return replace(with_known_tasks(model, data), seen=np.sort(np.concatenate([model.seen, *keys])))

    def finished(self, model: Model) -> Model:
        """With what only the files can tell."""
        notes, paths = model.notes, [path_of(file.path) for file in self.source.sources if not file.forgotten]
        if model.outliers:
            where = find_rows(model.outliers, paths, self.source.schema)
            notes = (*notes, outlier_note(self.recipe.target, where, model.family))
        return replace(model, form=Form.of(self.source.schema), notes=notes, files=self.files)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file.short_hash for file in self.source.sources if not file.forgotten)

    @property
    def name(self) -> str:
        return self.source.schema.name

    @property
    def paper(self) -> PaperSetup | None:
        return paper_setup(self.source.schema.catalogue)

    @cached_property
    def encoding(self) -> Encoding:
        """Of all tasks: for sizes and notes, and for nothing that is scored."""
        return learn_encoding(self.on(InProcess()), self.recipe)

    @property
    def cells(self) -> int:
        """With a column for each category."""
        columns = (self.source.summary.columns[name] for name in self.recipe.features)
        return max(
            self.source.cells, self.source.summary.rows * (1 + sum(len(each.counts or ()) or 1 for each in columns))
        )

    @cached_property
    def shards(self) -> list[Shard]:
        assert isinstance(self.source, Store)
        return shards_of(self.source, self.recipe)

    def on(self, workers: Workers) -> TaskData:
        if isinstance(self.source, Loaded):
            return self.in_memory
        check_visible(workers, manifest_address(self.source.root, self.source.version))
        return StoredData(self.shards, workers, self.source.summary)

    @cached_property
    def in_memory(self) -> MemoryData:
        table = (
            self.source.table.only(self.recipe.raw_columns)
            if isinstance(self.source, Loaded)
            else whole_table(self.shards)
        )
        return MemoryData(table, self.recipe.target, self.source.summary, self.recipe.roles)

    def data(self, cluster: Cluster, request: Request) -> TaskData:
        if self.paper and self.paper.contrast:
            tasks = draw_contrast(self.paper.contrast, self.in_memory.collect(), request.scheme.seed, 0)
            return MemoryData(tasks, self.recipe.target)
        if not cluster.needs_workers(self.cells, request.method.sequential):
            return self.in_memory
        stored = self.source.stored(cluster) if isinstance(self.source, Loaded) else self.source
        return replace(self, source=stored).on(cluster.dask())

    def compute_statistics(self, workers: Workers) -> int:
        """Fills the store's cache, and says for how many blocks that was needed."""
        self.on(workers)
        return sum(workers.map(fill_statistics, self.shards))


def _keys_in(table: Table, schema: Schema) -> Keys:
    return keyed_rows(table.labelled(schema.target), schema.key)
