"""One value of everything that PL-F learns, and the tasks' posteriors under it."""

import uuid
from dataclasses import dataclass, field, replace

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family
from lifelong_dask.models.mixed.blocks import Blocks
from lifelong_dask.models.mixed.posterior import Mode, find_modes, leverages, skew_correction, step_from
from lifelong_dask.models.mixed.terms.base import ColumnTerm, RefittedTerm, Term


@dataclass(frozen=True)
class Parameters:
    """The weights' mean covers the terms' shared columns too; their root does not."""

    family: Family = field(compare=False)
    mean: Floats = field(compare=False)
    root: Floats = field(compare=False)
    terms: tuple[Term, ...] = field(compare=False)
    # For batches in memory: η at the modes of the search's latest pass, from where the next are soon found.
    latest_modes: dict[Batch, Floats] | None = field(default=None, compare=False)
    # Lets a worker see that a call is about the same parameters as the last.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def with_terms(self, terms: tuple[Term, ...]) -> "Parameters":
        return replace(self, terms=terms, token=uuid.uuid4())

    @property
    def column_terms(self) -> tuple[ColumnTerm, ...]:
        return tuple(term for term in self.terms if isinstance(term, ColumnTerm))

    @property
    def refitted_terms(self) -> tuple[RefittedTerm, ...]:
        return tuple(term for term in self.terms if isinstance(term, RefittedTerm))

    @property
    def varying_terms(self) -> tuple[Term, ...]:
        return tuple(filter(is_varying, self.terms))

    @property
    def blocks(self) -> Blocks:
        return Blocks(term.state_block() for term in self.varying_terms)

    def own_columns(self, batch: Batch) -> Floats:
        further = [term.own_columns(batch) for term in self.varying_terms if term.own_size]
        return np.hstack([batch.X @ self.root, *further]) if further else batch.X @ self.root

    def widened(self, batch: Batch) -> Batch:
        """The batch with the terms' shared columns after the encoded ones."""
        return batch.latest(_widened, self.column_terms) if self.column_terms else batch

    def offset(self, batch: Batch) -> Floats:
        """All of η but the tasks' own parts."""
        return self.widened(batch).X @ self.mean + self.terms_offset(batch)

    def terms_offset(self, batch: Batch) -> Floats | float:
        """The part of that which does not depend on the mean weights."""
        return sum(term.offset(batch) for term in self.terms if not isinstance(term, ColumnTerm))


def is_varying(term: Term) -> bool:
    """Whether the fit integrates out its own columns and its states."""
    return not isinstance(term, ColumnTerm | RefittedTerm) and bool(term.own_size or term.state_block())


def _widened(batch: Batch, terms: tuple[ColumnTerm, ...]) -> Batch:
    X = np.hstack([batch.X, *(term.shared_columns(batch) for term in terms)])
    return Batch.of_rows(batch.rows._replace(X=X), batch.sizes)


def modes_at(batch: Batch, at: Parameters) -> Mode:
    given = at.family, batch, at.own_columns(batch), at.offset(batch), at.blocks.state_space(batch)
    near = at.latest_modes.get(batch) if at.latest_modes else None
    return find_modes(*given, None if near is None else step_from(near, *given))


def eta_gradient(batch: Batch, at: Parameters, mode: Mode) -> Floats:
    """The derivative of the log marginal likelihood in each row's offset."""
    if at.family.is_quadratic():
        return mode.slope
    return mode.slope + mode.covariance.solve(skew_correction(at.family, batch, mode, leverages(mode)))[0]
