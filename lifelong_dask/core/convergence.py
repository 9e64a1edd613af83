"""The one warning that needs scikit-learn, which takes a second to import."""

from sklearn import exceptions


class ConvergenceWarning(exceptions.ConvergenceWarning):
    """An iterative fit stopped before it met its tolerance."""
