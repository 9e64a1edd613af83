"""Cutting a text file into runs of whole lines that can be parsed apart."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lifelong_dask.io.readers.paths import opened


class Stretch(NamedTuple):
    start: int
    stop: int
    lines_before: int
    last: bool

    def read(self, path: Path) -> bytes:
        with opened(path) as file:
            file.seek(self.start)
            return file.read(self.stop - self.start)


def stretches_of(path: Path, most_bytes: int) -> list[Stretch]:
    """Of about equal length. There are none if a line may end within a cell, which only a parser can tell."""
    size = path.stat().st_size
    length = -(-size // -(-size // most_bytes))
    found, start, lines = [], 0, 0
    with opened(path) as file:
        while text := file.read(length) + file.readline(length):
            stop = start + len(text)
            if (stop < size and not text.endswith(b"\n")) or _leaves_a_quote_open(text):
                return []
            found.append(Stretch(start, stop, lines, stop == size))
            start, lines = stop, lines + _count_lines(text)
    return found


def _leaves_a_quote_open(text: bytes) -> bool:
    if b'"' not in text:
        return False
    characters = np.frombuffer(text, dtype=np.uint8)
    quoted = np.logical_xor.accumulate(characters == ord('"'))
    return bool(quoted[characters == ord("\n")].any())


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
