"""Data files of SPSS, Stata and R. Labelled values are read as their labels."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.computing import ProcessSetting
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import listing
from lifelong_dask.io.readers.sheet import cell_text

# rdata warns of every class that it passes over on its way to one that it knows, such as a tibble's.
_NO_WARNINGS = ProcessSetting(lambda: warnings.catch_warnings(action="ignore"))
_SECONDS = {"secs": 1, "mins": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}


def package_frame(path: Path, kind: str, name: str | None) -> pd.DataFrame:
    """`name` picks one of the tables in an R workspace."""
    try:
        if kind == "Stata":
            return _stata_frame(path)
        if kind == "SPSS":
            return pd.read_spss(path)
        frames = _r_frames(path)
    except ImportError:
        raise InputError(f"Reading {path} needs the spss-r extra: pip install 'lifelong-dask[spss-r]'.") from None
    except Exception as error:  # Each reader raises errors of its own types on a bad file.
        raise InputError(f"Cannot read {path} as a file of {kind}: {error}") from None
    if name not in frames and len(frames) != 1:
        raise InputError(f"{path} holds the tables {listing(frames) or 'none'}. Pick one with --sheet.")
    return frames[name] if name in frames else next(iter(frames.values()))


def _labelled(values: Any, labels: Mapping[Any, str]) -> pd.Series:
    """Several values may have one label, and some none."""
    return pd.Series(values).map(lambda value: labels.get(value, cell_text(value)), na_action="ignore")


def _stata_frame(path: Path) -> pd.DataFrame:
    # pandas would refuse to apply a label that two values share.
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame, labels = reader.read(), reader.value_labels()
        for column, label_set in zip(list(frame), reader._lbllist, strict=True):
            if label_set in labels:
                frame[column] = _labelled(frame[column], labels[label_set])
    return frame


def _r_frames(path: Path) -> dict[str, pd.DataFrame]:
    import rdata

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, **_R_CLASSES}
    parsed = rdata.parser.parse_file(path, extension=".rds" if path.suffix.lower() == ".rds" else ".rda")
    with _NO_WARNINGS:
        found = rdata.conversion.convert(parsed, classes, default_encoding="utf8")
    objects = found if isinstance(found, dict) else {path.stem: found}
    return {str(name): value for name, value in objects.items() if isinstance(value, pd.DataFrame)}


def _floats(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)


def _integer64(values: Any, attributes: Mapping[str, Any]) -> Any:
    """The bit64 package keeps each integer in the bits of a double, and a missing one as the lowest."""
    integers = np.ascontiguousarray(np.ma.getdata(values), dtype=np.float64).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _instants(values: Any, attributes: Mapping[str, Any]) -> Any:
    zone = str(np.ravel(attributes.get("tzone", ""))[0]) or "UTC"
    return pd.to_datetime(np.rint(_floats(values) * 1e6), unit="us", utc=True).tz_convert(zone).array


def _haven_labelled(values: Any, attributes: Mapping[str, Any]) -> Any:
    labels = attributes.get("labels")
    names = (
        {} if labels is None else dict(zip(labels.values.tolist(), labels.coords[labels.dims[0]].values, strict=True))
    )
    return _labelled(values, names).array if names else values


_R_CLASSES: dict[Any, Any] = {
    "integer64": _integer64,
    "haven_labelled": _haven_labelled,
    "Date": lambda values, attributes: pd.to_datetime(np.floor(_floats(values)) * 86_400, unit="s").array,
    "POSIXct": _instants,
    "difftime": lambda values, attributes: _floats(values) * _SECONDS[str(attributes["units"][0])],
}
