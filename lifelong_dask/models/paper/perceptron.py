"""The perceptron, from any start."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.compiling import kernel


@kernel
def perceive(theta: Floats, X: Floats, y: Floats) -> Floats:
    """Predict each row before its label is seen, and update `theta` in place on every mistake."""
    predictions = np.empty(len(X))
    for row in range(len(X)):
        score = 0.0
        for column in range(len(theta)):
            score += theta[column] * X[row, column]
        predictions[row] = 1.0 if score >= 0 else -1.0
        if predictions[row] != y[row]:
            for column in range(len(theta)):
                theta[column] += y[row] * X[row, column]
    return predictions


def mistakes_by_task(start: Floats, X: Floats, y: Floats, starts: Ints) -> Ints:
    spans = map(slice, starts[:-1], starts[1:])
    return np.array([(perceive(start.copy(), X[span], y[span]) != y[span]).sum() for span in spans])
