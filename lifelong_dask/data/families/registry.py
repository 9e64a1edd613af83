"""The families by name."""

from dataclasses import asdict

from lifelong_dask.core.records.prior import FamilyRecord
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.binomial import Binomial
from lifelong_dask.data.families.count import Count
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.families.heavy import StudentT
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.families.ordinal import Ordinal
from lifelong_dask.data.families.positive import Positive

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Positive, StudentT, Count, Binomial, Binary, Multiclass, Ordinal)
}


def family_named(name: str, classes: int) -> Family:
    """With its shape not yet learned. `classes` is 0 for a target that is a quantity."""
    if name == Ordinal.name:
        return Ordinal.of(classes)
    return Multiclass(classes) if name == Multiclass.name else FAMILIES[name]()


def family_of(record: FamilyRecord) -> Family:
    return FAMILIES[record.name](**record.shape)


def family_record(family: Family) -> FamilyRecord:
    return FamilyRecord.model_validate({"name": family.name, "shape": asdict(family)})
