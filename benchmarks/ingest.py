"""Ingesting a CSV of 1,000,000 rows and 10,000 interleaved tasks, against reading it with pandas."""

import tempfile
from pathlib import Path

import pandas as pd

import lifelong_dask
from benchmarks.common import one_core, target, timed


def main() -> None:
    with tempfile.TemporaryDirectory() as name, one_core():
        folder = Path(name)
        lifelong_dask.synth(folder / "table.parquet", tasks=10_000, rows=100)
        frame = pd.read_parquet(folder / "table.parquet")
        frame = frame.round(4).assign(x10=pd.cut(frame["x10"], 4, labels=["north", "east", "south", "west"]))
        frame.to_csv(folder / "table.csv", index=False)
        theirs = min(timed(pd.read_csv, folder / "table.csv")[0] for _ in range(3))
        ours = min(
            timed(
                lifelong_dask.ingest, folder / "table.csv", folder / f"store{turn}", task="task", target="y"
            )[0]
            for turn in range(3)
        )
    print(f"pandas.read_csv {theirs:.2f} s, ingest {ours:.2f} s (best of 3)")
    target("ingest / pandas", ours / theirs, at_most=3)


if __name__ == "__main__":
    main()
