"""Weekly sales with promotions that nobody announced, in tasks that differ a hundredfold in size."""

import numpy as np
import pandas as pd


def spiky_sales(tasks, weeks, seed=0):
    rng = np.random.default_rng(seed)
    shape = (tasks, weeks)
    eta = np.log(np.geomspace(20, 2000, tasks))[:, None] + rng.normal(0, 0.02, shape).cumsum(axis=1)
    eta += (
        rng.normal(0, 0.05, weeks) + rng.normal(0, 0.2, shape) + (rng.random(shape) < 0.08) * rng.uniform(1, 2, shape)
    )
    ids = np.repeat([f"s{task:03}" for task in range(tasks)], weeks)
    return pd.DataFrame({"task": ids, "week": np.tile(np.arange(weeks), tasks), "y": rng.poisson(np.exp(eta)).ravel()})


RUINS = {
    "all ones": lambda y: 0 * y + 1,
    "all zeros": lambda y: 0 * y,
    "tripled": lambda y: 3 * y,
    "a tenth": lambda y: y // 10,
    "shuffled between tasks": lambda y: np.random.default_rng(y.sum()).permutation(y),
    "the smaller half times 8": lambda y: np.where(np.arange(len(y)) < len(y) // 2, 8 * y, y),
}
