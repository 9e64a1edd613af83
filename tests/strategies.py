import numpy as np
from hypothesis import strategies as st

C_VALUES = st.sampled_from([1e-3, 0.1, 10.0, 1e3])


@st.composite
def ragged_tasks(draw, classification=False, least_dim=1):
    """With one-row tasks, tasks with fewer rows than features, repeated rows and dependent columns."""
    dim, sizes = draw(st.integers(least_dim, 8)), draw(st.lists(st.integers(1, 20), min_size=1, max_size=6))
    flaw = draw(st.sampled_from(["none", "collinear", "zero column", "repeated rows", "scales"]))
    rng, tasks = np.random.default_rng(draw(st.integers(0, 2**16))), []
    for size in sizes:
        X = rng.normal(size=(size, dim))
        if flaw == "collinear":
            X[:, -1] = 2 * X[:, 0]
        elif flaw == "zero column" and dim > 1:
            X[:, 0] = 0
        elif flaw == "repeated rows":
            X[:] = X[0]
        elif flaw == "scales":
            X *= np.geomspace(0.05, 20, dim)
        y = X @ rng.normal(size=dim) + rng.normal(size=size)
        tasks.append((X, np.where(y > 0, 1.0, -1.0) if classification else y))
    return tasks
