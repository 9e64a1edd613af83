"""What a fitted estimator shows of its model."""

import math
from typing import Any

import numpy as np

from lifelong_dask.app.estimators.inputs import class_labels
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.explain.mixed_tables import criteria
from lifelong_dask.predict.model import Model


def fitted_attributes(model: Model) -> dict[str, Any]:
    """Arrays are copies, so that changing one does not change the model."""
    encoding = model.encoding
    learned = model.prior.summary()
    inputs = model.form.inputs or tuple(encoding.kinds)
    attributes: dict[str, Any] = {
        "method_": model.method,
        "family_": model.family.name,
        "link_": model.family.link,
        "settings_": model.settings.values,
        "choice_": choice_sentence(model.choice) if model.choice else None,
        "convergence_": model.prior.convergence.model_dump() if model.prior.convergence else None,
        "certificate_": model.certificate,
        "notes_": list(model.notes),
        "n_tasks_": model.tasks,
        "n_features_in_": len(inputs),
        "coef_": model.weight_means[..., :-1],
        "intercept_": model.weight_means[:, -1] if model.output_labels else float(model.weight_means[-1]),
        "coef_std_": model.weight_deviations[..., :-1],
        "coef_names_": np.array(encoding.term_names, dtype=object),
        "curved_features_": model.curved_columns,
    }
    shift = model.rows * math.log(encoding.unit)
    where_there_is_one = {
        "feature_names_in_": np.array(inputs, dtype=object) if model.form.named_inputs else None,
        "classes_": np.sort(class_labels(model)) if encoding.recipe.classes else None,
        "prior_mean_": learned.mean,
        "prior_covariance_": None if learned.root is None else learned.root @ learned.root.swapaxes(-1, -2),
        "log_likelihood_": None if learned.log_likelihood is None else learned.log_likelihood - shift,
        "noise_variance_": None if learned.noise is None else learned.noise * encoding.unit**2,
        "subspace_": learned.subspace,
        "basis_": learned.basis,
    }
    if model.mixed_table and model.mixed_table.criterion != "penalised" and (found := criteria(model)):
        where_there_is_one |= {f"{name}_": found[name] for name in ("log_likelihood", "aic", "bic")}
    attributes |= {name: value for name, value in where_there_is_one.items() if value is not None}
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in attributes.items()}
