"""What is said of effects and plans, against the truth of simulated tables."""

import argparse
import tempfile
import warnings
from contextlib import chdir

import pandas as pd

from benchmarks.common import one_core, target
from tests.known_effects import judged, plans


def sentences(tables: int = 50) -> None:
    found = pd.concat([judged(seed)[0].assign(seed=seed) for seed in range(tables)], ignore_index=True)
    found = found.astype({"found": float, "covers": float})
    print(found.groupby(["kind", "column"])[["wrong", "found", "covers"]].mean().round(2))
    for row in found[found["wrong"]].itertuples():
        print(f"table {row.seed}: {row.words}")
    target("sentences with a wrong sign or shape", found["wrong"].sum(), at_most=0)
    target("coverage of 95% intervals", found["covers"].mean(), at_least=0.88)


def coverages(tables: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = pd.DataFrame([plans(seed) for seed in range(tables)]).mean()
    for name, coverage in found.items():
        target(f"coverage of 90% intervals, {name}", coverage, at_least=0.84, at_most=0.95)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["sentences", "coverages"])

    arguments = parser.parse_args()
    with one_core(), warnings.catch_warnings(action="ignore"):
        for part in arguments.parts:
            {"sentences": sentences, "coverages": coverages}[part]()
