"""PL-L's solvers over the C grid on Schools: the default, the paper's, and pymanopt's with the same gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymanopt
from pymanopt import optimizers

from benchmarks.common import catalogued, one_core, target, timed
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.paper.pl_l.fit import PLL, spectral_start
from lifelong_dask.models.paper.pl_l.objective import SubspaceObjective
from lifelong_dask.models.registry import Method

# For one fit by pymanopt. Its trust regions need far less; its conjugate gradients would run for minutes.
_MOST_SECONDS = 1.5


def default(tasks: TaskSource, chain: Sequence[PLL]) -> list[float]:
    return [prior.convergence.objective for prior in PLL.fit_chain(tasks, chain) if prior.convergence]


def cold_curvilinear(tasks: TaskSource, chain: Sequence[PLL]) -> list[float]:
    priors = [PLL(C=s.C, sigma=s.sigma, k=s.k, solver="curvilinear").fit(tasks) for s in chain]
    return [prior.convergence.objective for prior in priors if prior.convergence]


def _problem(objective: SubspaceObjective, manifold: Any) -> Any:
    latest: dict[bytes, tuple[float, Floats]] = {}

    def evaluate(M: Floats) -> tuple[float, Floats]:
        if (key := M.tobytes()) not in latest:
            while len(latest) > 4:
                del latest[next(iter(latest))]
            latest[key] = objective.value_and_gradient(M)
        return latest[key]

    def hessian(M: Floats, direction: Floats) -> Floats:
        """From differences of the gradient, which is all that the solver is given."""
        step = 1e-7 / (np.linalg.norm(direction) or 1.0)
        gradient = evaluate(M)[1]
        moved = objective.value_and_gradient(manifold.retraction(M, step * direction))[1]
        return manifold.projection(M, moved - gradient) / step

    wrap = pymanopt.function.numpy(manifold)
    return pymanopt.Problem(
        manifold,
        wrap(lambda M: evaluate(M)[0]),
        riemannian_gradient=wrap(lambda M: evaluate(M)[1]),
        riemannian_hessian=wrap(hessian),
    )


def with_pymanopt(solver: Any) -> Callable[[TaskSource, Sequence[PLL]], list[float]]:
    """Warm-started along C as the default is, and stopped at the curvilinear search's gradient tolerance."""

    def run(tasks: TaskSource, chain: Sequence[PLL]) -> list[float]:
        M, values = spectral_start(tasks, chain[0]), []
        for settings in chain:
            objective = SubspaceObjective(tasks, settings.C, settings.sigma)
            tolerance = 1e-6 * objective.value_and_gradient(M)[0]
            optimiser = solver(
                verbosity=0,
                max_iterations=20_000,
                max_time=_MOST_SECONDS,
                min_gradient_norm=tolerance,
                max_cost_evaluations=10**7,
            )
            M = optimiser.run(_problem(objective, pymanopt.manifolds.Grassmann(*M.shape)), initial_point=M).point
            values.append(objective.value_and_gradient(M)[0])
        return values

    return run


def main() -> None:
    solvers = {
        "default": default,
        "cold curvilinear": cold_curvilinear,
        "pymanopt conjugate gradients": with_pymanopt(optimizers.ConjugateGradient),
        "pymanopt trust regions": with_pymanopt(optimizers.TrustRegions),
    }
    with catalogued("schools") as (dataset, _), one_core():
        tasks = dataset.in_memory.encoded(dataset.encoding)
        chains: list[Any] = Method.parse("pl-l").chains(tasks.design.dim, paper=True)
        default(tasks, chains[0])
        results = {
            name: timed(lambda solve: np.array([solve(tasks, c) for c in chains]), solve)
            for name, solve in solvers.items()
        }
    seconds, ours = results["default"]
    for name, (elapsed, values) in results.items():
        excess = ours / values - 1
        print(
            f"{name}: {elapsed:.2f} s for {ours.size} fits; the default's objective is {excess.min():+.1e} to "
            f"{excess.max():+.1e} of it"
        )
    target("cold curvilinear / default", results["cold curvilinear"][0] / seconds, at_least=20)
    target(
        "pymanopt's best / default",
        min(t for name, (t, _) in results.items() if "pymanopt" in name) / seconds,
        at_least=5,
    )


if __name__ == "__main__":
    main()
