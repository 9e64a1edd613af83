"""A source made ready to learn from: in memory if it fits, and otherwise as blocks on workers."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Keys
from lifelong_dask.core.options import DEFAULT_BLOCK_ROWS, ClusterOptions, ColumnOptions, SourceOptions
from lifelong_dask.core.records.prior import Form
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.raw_tasks import MemoryData, TaskData, learn_encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.catalogue.entries import PaperSetup, paper_setup
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.scratch import scratch_folder
from lifelong_dask.io.cluster.shards import Shard, StoredData, fill_statistics, shards_of, whole_table
from lifelong_dask.io.ingestion.inputs import locate
from lifelong_dask.io.ingestion.sharding import shard
from lifelong_dask.io.readers.reader import find_rows, with_roles
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.draft import Draft
from lifelong_dask.io.store.manifest import BlockRef
from lifelong_dask.io.store.tasks import Store, manifest_address
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn
from lifelong_dask.train.notes import wild_note


@dataclass(frozen=True)
class Dataset:
    store: Store
    recipe: Recipe
    notes: list[str]

    @staticmethod
    def of(store: Store, options: ColumnOptions, notes: list[str]) -> "Dataset":
        paper = paper_setup(store.schema.catalogue)
        schema = with_roles(store.schema, options)
        if schema.key != store.schema.key:
            raise InputError(f"{store.root} was made with another key. Give --key to ingest.")
        features = schema.features if paper and options.features is None else options.features
        read = partial(read_block, root=store.root, schema=store.schema)
        recipe, left_out = Recipe.of(schema, store.summary, lambda: map(read, store.blocks), features)
        if paper:
            fixed = {"standardize": False, "intercept": paper.intercept, "target_scale": paper.target_scale}
            recipe = recipe.changed(**fixed)
        return Dataset(store, recipe, [*notes, *left_out])

    @property
    def form(self) -> Form:
        schema = self.store.schema
        return Form(
            task_column=schema.task or "task",
            missing=schema.missing,
            categorical=schema.categorical,
            date_order=schema.date_order,
            task_parts=schema.task_parts,
            local_time=schema.local_time,
            key={name: schema.kinds[name] for name in schema.key},
        )

    def origin(self, request: Request, keep_tasks: bool = False) -> str:
        """A fingerprint of the data and of what is asked of it, so that a refit can be skipped."""
        asked = repr(request) + "tasks" * keep_tasks + self.recipe.model_dump_json(exclude_defaults=True)
        return f"{self.store.fingerprint}-{hashlib.sha256(asked.encode()).hexdigest()[:16]}"

    def learn(self, request: Request, cluster: Cluster, keep_tasks: bool = False) -> Model:
        data = self.data(cluster, request)
        return self._with_tasks(self.finished(learn(data, self.recipe, request)), data, request, keep_tasks)

    def extended(self, model: Model, data: TaskData, request: Request, keep_tasks: bool) -> Model:
        """The same prior, as a model of these rows."""
        model = replace(model.without_tasks(), files=self.files)
        return self._with_tasks(model, data, request, keep_tasks)

    def _with_tasks(self, model: Model, data: TaskData, request: Request, keep_tasks: bool) -> Model:
        model = replace(model, origin=self.origin(request, keep_tasks))
        if not keep_tasks:
            return model
        store = self.store
        keys = data.workers.map(_keys_in, store.blocks, store.root, store.schema) if store.schema.key else []
        seen = np.sort(np.concatenate([model.seen, *keys]))
        return replace(with_known_tasks(model, data), seen=seen)

    def finished(self, model: Model) -> Model:
        """With what only the files can tell."""
        sources = [source for source in self.store.manifest.sources if not source.forgotten]
        notes = model.notes
        if model.wild:
            places = find_rows(model.wild, [Path(source.path) for source in sources], self.store.schema)
            notes = (*notes, wild_note(self.recipe.target, places, model.family))
        return replace(model, form=self.form, notes=notes, files=self.files)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(source.short_hash for source in self.store.manifest.sources if not source.forgotten)

    @property
    def name(self) -> str:
        return self.store.schema.name

    @property
    def paper(self) -> PaperSetup | None:
        return paper_setup(self.store.schema.catalogue)

    @cached_property
    def encoding(self) -> Encoding:
        """Of all tasks: for sizes and notes, and for nothing that is scored."""
        return learn_encoding(self.on(InProcess()), self.recipe)

    @property
    def cells(self) -> int:
        return max(self.store.cells, self.store.summary.rows * self.encoding.dim)

    @property
    def shards(self) -> list[Shard]:
        return shards_of(self.store, self.recipe)

    def on(self, workers: Workers) -> StoredData:
        check_visible(workers, manifest_address(self.store.root, self.store.version))
        return StoredData(self.shards, workers, self.store.summary)

    def in_memory(self) -> MemoryData:
        return MemoryData(whole_table(self.shards), self.recipe.target, self.store.summary, self.recipe.roles)

    def data(self, cluster: Cluster, request: Request) -> TaskData:
        if self.paper and self.paper.contrast:
            return MemoryData(
                self.paper.contrast.draw(whole_table(self.shards), request.scheme.seed, 0), self.recipe.target
            )
        if cluster.needs_workers(self.cells, request.method.sequential):
            return self.on(cluster.dask())
        return self.in_memory()

    def compute_statistics(self, workers: Workers) -> int:
        """Fills the store's cache, and says for how many blocks that was needed."""
        self.on(workers)
        return sum(workers.map(fill_statistics, self.shards))


def _keys_in(block: BlockRef, root: str, schema: Schema) -> Keys:
    return keyed_rows(read_block(block, root, schema).labelled(schema.target), schema.key)


def with_known_tasks(model: Model, data: TaskData) -> Model:
    return replace(model, known=KnownTasks.concatenate(data.map(_known_tasks, model)))


def _known_tasks(table: Table, model: Model) -> KnownTasks:
    return model.observe(checked_table(table, model)).known


@contextmanager
def opened(options: SourceOptions, cluster: Cluster) -> Iterator[Dataset]:
    """Tables pass through a temporary store, so that every source takes the same path from there on."""
    inputs = locate(options.source, options)
    with ExitStack() as stack:
        if inputs.store:
            yield Dataset.of(inputs.store, options, [])
        else:
            result = shard(inputs, f"{stack.enter_context(scratch_folder(cluster))}/tasks.zarr", None, cluster)
            yield Dataset.of(result.store, options, result.notes)


@contextmanager
def placed(data: MemoryData, schema: Schema, recipe: Recipe, request: Request, client: Any) -> Iterator[TaskData]:
    """Rows that are in memory already, for a Dask client's workers, through a temporary store that they can see."""
    table = data.collect()
    with Cluster(ClusterOptions(), client) as cluster, scratch_folder(cluster) as folder:
        block_rows = min(DEFAULT_BLOCK_ROWS, -(-table.rows // cluster.dask().threads))
        with Draft(f"{folder}/tasks.zarr", None, schema, block_rows) as draft:
            store = draft.commit(InProcess(), draft.writer.write(data.raw))
        yield Dataset(store, recipe, []).data(cluster, request)
