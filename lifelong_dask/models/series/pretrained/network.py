"""A small network from descriptions to quantiles, and its training, on NumPy alone."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN, pinball
from lifelong_dask.core.records.series import Layer
from lifelong_dask.models.series.pretrained.description import CANDIDATES

# A new network says that z is about normal.
_GAPS = np.diff(scipy.special.ndtri(LEVELS))
# Sums gaps to each quantile's distance from the median.
_OUTWARD = np.tri(len(LEVELS), len(_GAPS), -1).T - (np.arange(len(_GAPS)) < MEDIAN)[:, None]
_LOG_GAPS = (-9.0, 5.0)
# The candidates' weights are outputs times this, which keeps early steps small.
_WEIGHING = 0.1
# The far quantiles would otherwise be learned slowly.
_LEVEL_WEIGHTS = 0.4 / np.sqrt(LEVELS * (1 - LEVELS)) ** 0.6 / len(LEVELS)
_DECILES = slice(3, -3)
# Below an amount's floor a quantile costs nothing, so there it is pulled only this much.
_BELOW_FLOOR = 0.2
_MOMENTUM, _SQUARES_MOMENTUM, _WARM_UP = 0.9, 0.99, 0.08


class Examples(NamedTuple):
    features: Floats
    z: Floats
    floor: Floats
    weights: Floats

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples._make(array[rows] for array in self)


class Network(NamedTuple):
    """Its median is a weighted sum of the candidates. It sets those weights, and the gaps between the quantiles."""

    # Each of shape (inputs + 1, outputs), with the bias last.
    layers: tuple[Floats, ...]

    @staticmethod
    def new(inputs: int, widths: tuple[int, ...], rng: np.random.Generator) -> "Network":
        sizes = [inputs, *widths, CANDIDATES + len(_GAPS) + 2]
        layers = [rng.normal(0, np.sqrt(1.5 / size), (size + 1, later)) for size, later in itertools.pairwise(sizes)]
        layers[-1] *= 0.03
        return Network(tuple(layer.astype(np.float32) for layer in layers))

    @staticmethod
    @cache
    def shipped() -> "Network":
        with resources.files(__package__).joinpath("weights.npz").open("rb") as file, np.load(file) as layers:
            return Network(tuple(layers.values()))

    @staticmethod
    def from_record(layers: Sequence[Layer]) -> "Network":
        return Network(
            tuple(np.frombuffer(base64.b64decode(each.weights), "<f2").reshape(-1, each.outputs) for each in layers)
        )

    def to_record(self) -> tuple[Layer, ...]:
        return tuple(
            Layer(outputs=layer.shape[1], weights=base64.b64encode(layer.astype("<f2").tobytes()).decode())
            for layer in self.layers
        )

    def with_inputs(self, count: int) -> "Network":
        """With further inputs, which have no effect yet."""
        first = self.layers[0]
        added = np.zeros((count, first.shape[1]), first.dtype)
        return Network((np.vstack([first[:-1], added, first[-1:]]), *self.layers[1:]))

    def astype(self, dtype: type) -> "Network":
        return Network(tuple(layer.astype(dtype) for layer in self.layers))

    def _forward(self, features: Floats) -> tuple[list[Floats], Floats, Floats]:
        """Each layer's input, the gaps and the quantiles."""
        values = features.copy()
        # A signed root, so that far candidates do not drown the others.
        near = values[:, :CANDIDATES]
        near /= np.sqrt(1 + np.abs(near))
        inputs: list[Floats] = []
        for layer in self.layers:
            inputs.append(np.maximum(values, 0, out=values) if inputs else values)
            values = values @ layer[:-1]
            values += layer[-1]
        median = np.einsum("rc,rc->r", values[:, :CANDIDATES], features[:, :CANDIDATES]) * _WEIGHING + values[:, -1]
        gaps = np.exp(np.clip(values[:, CANDIDATES:-2] + values[:, -2:-1], *_LOG_GAPS)) * _GAPS.astype(values.dtype)
        return inputs, gaps, median[:, None] + gaps @ _OUTWARD.astype(values.dtype)

    def quantiles(self, features: Floats) -> Floats:
        """Of z, at `LEVELS`."""
        parts = np.array_split(features, len(features) // 2_048 + 1)
        return np.concatenate([self._forward(part)[2] for part in parts])

    def gradients(self, examples: Examples, least_spread: float) -> list[Floats]:
        """Of the quantile loss. A row counts by the inverse of its forecast's spread, which no target has a say in."""
        inputs, gaps, quantiles = self._forward(examples.features)
        slopes = ((examples.z[:, None] < quantiles) - LEVELS) * _LEVEL_WEIGHTS
        slopes *= np.where(quantiles < examples.floor[:, None], _BELOW_FLOOR, 1.0)
        slopes *= (examples.weights / (spread_of(quantiles) + least_spread) / len(slopes))[:, None]
        by_gap, by_median = slopes @ _OUTWARD.T * gaps, slopes.sum(axis=1, keepdims=True).astype(gaps.dtype)
        # A gap at its limit is not pushed further.
        by_gap[
            np.where(by_gap > 0, gaps < 1.01 * _GAPS * np.exp(_LOG_GAPS[0]), gaps > 0.99 * _GAPS * np.exp(_LOG_GAPS[1]))
        ] = 0
        by_candidate = by_median * _WEIGHING * examples.features[:, :CANDIDATES]
        back = np.hstack([by_candidate, by_gap, by_gap.sum(axis=1, keepdims=True), by_median], dtype=gaps.dtype)
        found = []
        for layer, values in zip(self.layers[::-1], inputs[::-1], strict=True):
            found.append(np.vstack([values.T @ back, back.sum(axis=0)]))
            if values is not inputs[0]:
                back = back @ layer[:-1].T
                back *= values > 0
        return found[::-1]


def spread_of(quantiles: Floats) -> Floats:
    """The standard deviation of a normal distribution with the same 80% interval."""
    return (quantiles[:, _DECILES.stop - 1] - quantiles[:, _DECILES.start]) / 2.563


def decile_losses(quantiles: Floats, examples: Examples) -> Floats:
    errors = examples.z[:, None] - np.maximum(quantiles[:, _DECILES], examples.floor[:, None])
    return 2 * pinball(errors, LEVELS[_DECILES]).mean(axis=1)


class Training(NamedTuple):
    steps: int
    rate: float
    batch: int
    # Weights decay toward those that they started from, or toward zero.
    decay: float
    toward_start: bool
    least_spread: float


def trained(start: Network, examples: Examples, training: Training, rng: np.random.Generator) -> Iterator[Network]:
    """By AdamW, with a rate that rises and then falls to zero. Yields the one changing network after each step."""
    network = start.astype(np.float32)
    anchors = [layer.copy() if training.toward_start else 0.0 for layer in network.layers]
    means, squares = ([np.zeros_like(layer) for layer in network.layers] for _ in range(2))
    for step in range(1, training.steps + 1):
        batch = examples.take(rng.integers(len(examples.z), size=training.batch))
        batch = batch._replace(features=batch.features.astype(np.float32, copy=False))
        done = step / (training.steps + 1)
        rate = training.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        unbiased = (1 - _SQUARES_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
        gradients = network.gradients(batch, training.least_spread)
        # A batch with a freak in it counts no more than a usual one.
        size = np.sqrt(sum(np.vdot(gradient, gradient) for gradient in gradients)) + 1e-12
        for layer, anchor, gradient, mean, square in zip(
            network.layers, anchors, gradients, means, squares, strict=True
        ):
            # The tiny constant keeps the moments of idle weights from becoming denormal, which is slow.
            gradient = gradient / size + 1e-15
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _SQUARES_MOMENTUM) * (gradient * gradient - square)
            layer -= rate * unbiased * mean / (np.sqrt(square) + 1e-8) + rate * training.decay * (layer - anchor)
        yield network
