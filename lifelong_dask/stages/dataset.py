"""A source made ready to learn from: in memory if it fits, and otherwise as blocks on workers."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.cluster.shards import Shard, StoredData, fill_statistics, shards_of, whole_table
from lifelong_dask.cluster.workers import Workers
from lifelong_dask.core.table import plain_name
from lifelong_dask.datasets.catalogue import PaperSetup, paper_setup
from lifelong_dask.datasets.download import cache_folder
from lifelong_dask.encoding.data import MemoryData, TaskData
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe, target_classes, without_row_ids
from lifelong_dask.errors import unknown
from lifelong_dask.settings import ColumnOptions, SourceOptions
from lifelong_dask.stages.ingest import shard
from lifelong_dask.stages.inputs import locate
from lifelong_dask.store.tasks import Store, manifest_address


@dataclass(frozen=True)
class Dataset:
    store: Store
    recipe: Recipe
    notes: list[str]

    @staticmethod
    def of(store: Store, options: ColumnOptions, notes: list[str]) -> "Dataset":
        schema, summary, paper = store.schema, store.summary, paper_setup(store.schema.catalogue)
        features = tuple(schema.features)
        if options.features is not None:
            known = {plain_name(name): name for name in features}
            for name in options.features:
                if plain_name(name) not in known:
                    raise unknown("feature", name, features)
            features = tuple(
                dict.fromkeys(name if name in features else known[plain_name(name)] for name in options.features)
            )
        elif not (schema.listed or paper):
            features, ids = without_row_ids(summary, features)
            notes = [*notes, *ids]
        classes = target_classes(schema.target, summary.columns[schema.target], options.kind or schema.kind)
        recipe = Recipe(target=schema.target, features=features, classes=classes)
        if paper:
            fixed = {"standardize": False, "intercept": paper.intercept, "target_scale": paper.target_scale}
            recipe = recipe.model_copy(update=fixed)
        return Dataset(store, recipe, notes)

    @property
    def name(self) -> str:
        return self.store.schema.name

    @property
    def paper(self) -> PaperSetup | None:
        return paper_setup(self.store.schema.catalogue)

    @property
    def encoding(self) -> Encoding:
        """Of all tasks: for sizes and notes, and for nothing that is scored."""
        return Encoding.learn(self.recipe, self.store.summary)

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
        return MemoryData(whole_table(self.shards), self.recipe.target, self.store.summary)

    def data(self, cluster: Cluster, seed: int, sequential: bool = False) -> TaskData:
        """A sequential method gains nothing from workers, and in memory it sees the tasks in the order of their ids."""
        if self.paper and self.paper.contrast:
            return MemoryData(self.paper.contrast.draw(whole_table(self.shards), seed, 0), self.recipe.target)
        if cluster.fits_in_memory(self.cells) and (sequential or not cluster.requested):
            return self.in_memory()
        return self.on(cluster.dask())

    def compute_statistics(self, workers: Workers) -> int:
        """Fills the store's cache, and says for how many blocks that was needed."""
        self.on(workers)
        return sum(workers.map(fill_statistics, self.shards))


@contextmanager
def scratch_folder(cluster: Cluster) -> Iterator[str]:
    """For other machines' workers it lies in the cache, which is likelier to be shared than /tmp."""
    parent = None
    if cluster.attached:
        parent = cache_folder() / "scratch"
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="lifelong-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield folder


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
