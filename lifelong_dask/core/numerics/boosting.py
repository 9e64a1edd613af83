"""LightGBM, which is loaded only when trees are used, and its text format for a fitted booster."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lifelong_dask.core.computing import is_own_process
from lifelong_dask.core.errors import LifelongError
from lifelong_dask.core.records.boosters import trees_only

# The same trees on any machine, and no output.
REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
# Bundles of sparse columns that were found in a sample can crash LightGBM 4.7 on the other rows.
REPEATABLE |= {"enable_bundle": False, "is_enable_sparse": False}


def lightgbm() -> Any:
    try:
        with _without_scikit_learn():
            import lightgbm
    except OSError as error:
        raise LifelongError(
            f"Trees need LightGBM, which cannot load ({error}). Install the OpenMP library: libgomp1 on Debian and "
            "Ubuntu, libomp on macOS."
        ) from None
    return lightgbm


@contextmanager
def _without_scikit_learn() -> Iterator[None]:
    """LightGBM loads it if it can, which takes a third of a small `predict`. The command has no use for it."""
    modules: dict[str, Any] = sys.modules
    if hidden := is_own_process() and not {"sklearn", "lightgbm"} & modules.keys():
        modules["sklearn"] = None
    try:
        yield
    finally:
        if hidden:
            del modules["sklearn"]


def loaded_booster(text: str) -> Any:
    return lightgbm().Booster(model_str=trees_only(text))


def split_columns(text: str) -> set[int]:
    """The columns that a booster splits on. Read from its text, since describing a prior should not load LightGBM."""
    return {int(column) for line in re.findall(r"^split_feature=(.*)$", text, re.MULTILINE) for column in line.split()}
