"""What a fitted estimator shows of its model."""

from dataclasses import asdict
from typing import Any

import numpy as np

from lifelong_dask.estimators.inputs import class_labels
from lifelong_dask.methods.ella import BasisPrior
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.methods.pl_l import SubspacePrior
from lifelong_dask.methods.registry import chosen_values
from lifelong_dask.methods.ridge import MeanPrior
from lifelong_dask.methods.subspace_solvers import orthonormal
from lifelong_dask.selection.model import Model


def fitted_attributes(model: Model) -> dict[str, Any]:
    """Arrays are copies, so that changing one does not change the model."""
    prior, encoding = model.prior, model.encoding
    inputs = model.inputs or encoding.recipe.features
    attributes: dict[str, Any] = {
        "method_": model.method,
        "settings_": chosen_values(model.settings),
        "choice_": model.choice.sentence() if model.choice else None,
        "convergence_": asdict(prior.convergence) if prior.convergence else None,
        "certificate_": model.certificate,
        "notes_": list(model.notes),
        "n_tasks_": model.tasks,
        "n_features_in_": len(inputs),
        "coef_": model.weight_means[:-1].copy(),
        "intercept_": float(model.weight_means[-1]),
        "coef_std_": model.weight_deviations[:-1].copy(),
        "coef_names_": np.array(encoding.term_names, dtype=object),
        "curved_features_": model.curved_columns,
    }
    if model.named_inputs:
        attributes["feature_names_in_"] = np.array(inputs, dtype=object)
    if model.classification:
        attributes["classes_"] = class_labels(model)
    if isinstance(prior, MeanPrior | GaussianPrior):
        attributes["prior_mean_"] = prior.mean.copy()
    if isinstance(prior, GaussianPrior):
        attributes["prior_covariance_"] = prior.covariance
        attributes["log_likelihood_"] = prior.log_likelihood - model.rows * float(np.log(encoding.unit))
        if prior.noise is not None:
            attributes["noise_variance_"] = prior.noise * encoding.unit**2
    if isinstance(prior, SubspacePrior):
        attributes["subspace_"] = prior.subspace.copy()
    if isinstance(prior, BasisPrior):
        attributes |= {"basis_": prior.basis.copy(), "subspace_": orthonormal(prior.basis)}
    return attributes
