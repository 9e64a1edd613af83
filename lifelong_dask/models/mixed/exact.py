"""The last steps of a fit without a hyperprior: to the maximum of the joint likelihood, or of the restricted one."""

from dataclasses import replace

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.linear import independent_columns
from lifelong_dask.models.base import ending
from lifelong_dask.models.mixed.joint import Joint, Linear, groups_of, joint_at, joint_mode, with_groups
from lifelong_dask.models.mixed.parameters import Parameters
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.problem import Problem
from lifelong_dask.models.mixed.search import Solution
from lifelong_dask.models.mixed.terms.base import Term

# In units of about one standard error.
_DIFFERENCE, _FLAT = 1e-4, 2e-3


def exact_prior(fit: Solution, restricted: bool) -> GaussianPrior:
    """The variances are few and already near, so differences serve as the gradient."""
    problem, unknowns, latest = fit.problem, fit.problem.unknowns, fit.problem.parameters(fit.vector)
    tasks, width, groups = problem.tasks, unknowns.width, groups_of(latest.terms)
    free = independent_columns(joint_at(tasks, latest, Linear(problem.basis)).information[:width, :width])
    groupings = groups.groupings if groups else ()
    # A variance at zero has no slope in its logarithm, so each starts a little above.
    least = 0.01 * problem.scale
    origin = np.append(fit.vector[width:], [np.log(max(each.variance**0.5, least)) for each in groupings])
    evidence, vector = problem.evidence(fit.vector, informative=True), fit.vector.copy()
    on_varying = evidence.information[np.ix_(problem.varying, problem.varying)]
    curvatures = unknowns.curvatures(vector, on_varying, evidence.shape_information, tasks.census)
    steps = np.append(curvatures, [len(each.keys) for each in groupings]) ** -0.5

    def profiled(point: Floats) -> tuple[Parameters, Joint]:
        nonlocal latest
        vector[width:], log_deviations = np.split(origin + steps * point, [len(curvatures)])
        at = replace(problem.parameters(vector), mean=latest.mean)
        if known := groups_of(latest.terms):
            variances = np.exp(2 * log_deviations.clip(-20, 20))
            changed = [replace(each, variance=new) for each, new in zip(known.groupings, variances, strict=True)]
            at = with_groups(at, replace(known, groupings=tuple(changed)))
        latest, joint = joint_mode(tasks, at, problem.basis[:, free])
        return latest, joint

    def loss(point: Floats) -> float:
        return -profiled(point)[1].log_likelihood(restricted)

    options = {"eps": _DIFFERENCE, "gtol": _FLAT, "ftol": 0.0, "maxiter": 200}
    result = scipy.optimize.minimize(loss, np.zeros(len(origin)), method="L-BFGS-B", options=options)
    at, joint = profiled(result.x)
    vector[:width] += np.linalg.lstsq(problem.basis, at.mean - problem.parameters(vector).mean)[0]
    terms: tuple[Term, ...] = ()
    if groups := groups_of(at.terms):
        terms = (groups.changed(variances=np.diag(np.linalg.inv(joint.information[len(free) :, len(free) :]))),)
    converged = np.abs(result.jac).max() < 25 * _FLAT
    reason = "a further step promised no gain" if converged else "its steps ceased to gain"
    convergence = ending(result.fun, result.jac, fit.convergence.iterations + result.nit, converged, reason)
    prior = Problem(tasks, problem.frame, replace(problem.structure, terms=terms)).prior(vector, convergence)
    return replace(prior, log_likelihood=joint.log_likelihood(False))
