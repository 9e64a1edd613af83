"""A run's folder: its settings, one file for each finished repeat, and the results gathered from them."""

import json
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np

from lifelong_dask._version import __version__
from lifelong_dask.core.errors import DamagedStoreError, InputError
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.core.records.migrations import FORMAT_VERSION, RUN
from lifelong_dask.core.records.run import RunRecord
from lifelong_dask.evaluate.experiment.plan import Plan
from lifelong_dask.evaluate.experiment.repeat import RepeatResult
from lifelong_dask.io.store.documents import checked_version, parsed
from lifelong_dask.io.store.files import replacing, write_whole
from lifelong_dask.io.store.groups import Variable, create_array, create_group

FORMAT = "lifelong-dask run"
_OUTPUTS = ("summary.csv", "results.zarr", "figure.png", "report.html", "repeats", "tasks.zarr")
_LIBRARIES = ("numpy", "scipy", "numba", "dask", "distributed", "zarr", "prefect")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def record(self) -> RunRecord | None:
        """What run.json holds, or None if there is no run here."""
        try:
            record = json.loads((self.path / "run.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise DamagedStoreError(f"{self.path / 'run.json'} is damaged: {error}.") from None
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise InputError(f"{self.path} holds a run.json of another program. Choose another folder.")
        return parsed(record, checked_version(record, str(self.path)), RunRecord, RUN, str(self.path / "run.json"))

    def conflict(self, plan: Plan, data_hash: str) -> str | None:
        """Why this run cannot go into the folder, if it cannot."""
        record = self.record()
        if record is None:
            present = [name for name in _OUTPUTS if (self.path / name).exists()]
            return f"a {present[0]} that belongs to no run" if present else None
        if record.data_hash != data_hash:
            return "a run on other data"
        earlier = Plan.model_validate(record.settings.model_dump())
        for name in Plan.model_fields:
            if getattr(earlier, name) != getattr(plan, name):
                detail = (
                    "other columns"
                    if name == "recipe"
                    else f"{name} {getattr(earlier, name)}, not {getattr(plan, name)}"
                )
                return f"a run with other settings ({detail})"
        return None

    def describe(self, plan: Plan, data_hash: str, dataset: str, **outcome: Any) -> None:
        versions = {"lifelong-dask": __version__, "python": python_version()}
        versions |= {name: version(name) for name in _LIBRARIES}
        earlier = self.record()
        record = RunRecord(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            dataset=dataset,
            seed=plan.seed,
            data_hash=data_hash,
            settings=plan,
            versions=versions,
            **outcome or (earlier.model_dump(include={"repeats", "answer", "transfer_helps"}) if earlier else {}),
        )
        write_whole(self.path / "run.json", record.model_dump_json(indent=2).encode() + b"\n")

    def _repeat_path(self, index: int) -> Path:
        return self.path / "repeats" / f"{index:05}.npz"

    def missing(self, repeats: int) -> list[int]:
        return [index for index in range(repeats) if not self._repeat_path(index).exists()]

    def commit(self, index: int, result: RepeatResult) -> None:
        arrays: dict[str, Any] = {name: a.astype(str) if a.dtype == object else a for name, a in asdict(result).items()}
        with replacing(self._repeat_path(index)) as draft:
            np.savez(draft, allow_pickle=False, **arrays)

    def results(self, repeats: int) -> Iterator[RepeatResult]:
        for path in map(self._repeat_path, range(repeats)):
            try:
                with np.load(path, allow_pickle=False) as file:
                    arrays = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in file.items()}
                result = RepeatResult(**arrays)
            except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
                raise DamagedStoreError(
                    f"{path} is damaged ({error}). Remove it, and the same command computes it again."
                ) from None
            yield result

    def gather(self, plan: Plan, repeats: int, dataset: str) -> None:
        """Write results.zarr, a repeat at a time."""
        target, draft, old = (self.path / name for name in ("results.zarr", ".results.new", ".results.old"))
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
        attributes = {"format_version": FORMAT_VERSION, "dataset": dataset, "metric": plan.metric}
        group = create_group(str(draft), attributes)
        for name, variable in _coordinates(plan, repeats).items():
            create_array(group, name, variable)
        # Several small repeats go into one chunk.
        step, arrays, results = max(1, min(repeats, 20_000 // plan.future)), {}, self.results(repeats)
        for first in range(0, repeats, step):
            for name, variable in _variables([next(results) for _ in range(min(step, repeats - first))]).items():
                if name not in arrays:
                    arrays[name] = create_array(group, name, variable, (repeats, *variable.values.shape[1:]))
                if variable.values.size:
                    arrays[name][first : first + step] = variable.values
        if target.exists():
            target.rename(old)
        draft.rename(target)
        shutil.rmtree(old, ignore_errors=True)


def _coordinates(plan: Plan, repeats: int) -> dict[str, Variable]:
    candidates = [(label, settings) for label, chain in plan.slices for settings in plan.chains[label][chain]]
    return {
        "repeat": Variable(("repeat",), np.arange(repeats)),
        "method": Variable(("method",), np.array(plan.labels, dtype=object)),
        "observed_tasks": Variable(("observed_tasks",), np.array(plan.observed)),
        "candidate": Variable(("candidate",), np.array([str(s) for _, s in candidates], dtype=object)),
        "candidate_method": Variable(("candidate",), np.array([label for label, _ in candidates], dtype=object)),
        "candidate_C": Variable(
            ("candidate",), np.array([s.values.get("C", np.nan) for _, s in candidates], dtype=float)
        ),
    }


def _variables(results: Sequence[RepeatResult]) -> dict[str, Variable]:
    stacked = {name: np.stack([getattr(result, name) for result in results]) for name in vars(results[0])}
    cell = ("repeat", "method", "observed_tasks")
    return {
        "score": Variable(cell, known_mean(stacked["task_scores"], axis=-1)),
        "unscored_tasks": Variable(cell, np.isnan(stacked["task_scores"]).sum(axis=-1)),
        "task_score": Variable((*cell, "future"), stacked["task_scores"]),
        "future_task": Variable(("repeat", "future"), stacked["tasks"]),
        "chosen": Variable(cell, stacked["chosen"]),
        "chosen_C": Variable(cell, stacked["chosen_C"]),
        "validation_score": Variable(("repeat", "observed_tasks", "candidate"), stacked["validation"]),
        "iterative_fits": Variable(cell[:2], stacked["fits"][..., 0]),
        "unconverged_fits": Variable(cell[:2], stacked["fits"][..., 1]),
    }
