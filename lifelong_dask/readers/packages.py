"""Data files of SPSS, Stata and R. Labelled values are read as their labels."""

from pathlib import Path

import pandas as pd

from lifelong_dask.errors import InputError
from lifelong_dask.phrases import listing


def package_frame(path: Path, kind: str, name: str | None) -> pd.DataFrame:
    """`name` picks one of the tables in an R workspace."""
    try:
        if kind == "Stata":
            return pd.read_stata(path)
        if kind == "SPSS":
            return pd.read_spss(path)
        import pyreadr

        frames = dict(pyreadr.read_r(str(path)))
    except ImportError:
        raise InputError(f"Reading {path} needs the spss-r extra: pip install 'lifelong-dask[spss-r]'.") from None
    except Exception as error:  # Each reader raises errors of its own types on a bad file.
        raise InputError(f"Cannot read {path} as a file of {kind}: {error}") from None
    if name not in frames and len(frames) != 1:
        raise InputError(f"{path} holds the tables {listing(frames) or 'none'}. Pick one with --sheet.")
    return frames[name] if name in frames else next(iter(frames.values()))
