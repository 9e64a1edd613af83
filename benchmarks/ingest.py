"""Ingesting a CSV of 1,000,000 rows and 10,000 interleaved tasks, against reading it with pandas."""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa

import lifelong_dask
from benchmarks.common import one_core, target, timed


def _compare(table: Path, rounds: int = 7) -> float:
    theirs, ours = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as store:
            # Left to itself, pandas would keep to the cores that it found in its first call.
            with pd.option_context("mode.max_threads", pa.cpu_count()):
                theirs.append(timed(pd.read_csv, table)[0])
            ours.append(timed(lifelong_dask.ingest, table, store, task="task", target="y")[0])
    print(f"{table.stem}: pandas.read_csv {min(theirs):.2f} s, ingest {min(ours):.2f} s (best of {rounds})")
    return min(ours) / min(theirs)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lifelong_dask.synth(folder / "table.parquet", tasks=10_000, rows=100)
        frame = pd.read_parquet(folder / "table.parquet")
        frame["x10"] = pd.cut(frame["x10"], 4, labels=["north", "east", "south", "west"])
        for title, table in (("four decimals", frame.round(4)), ("all digits", frame)):
            table.to_csv(folder / f"{title}.csv", index=False)
            with one_core():
                target("    one core: ingest / pandas", _compare(folder / f"{title}.csv"), at_most=2)
            target("    all cores: ingest / pandas", _compare(folder / f"{title}.csv"), at_most=2)


if __name__ == "__main__":
    main()
