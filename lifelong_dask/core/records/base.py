"""The base class of records, and the words that several formats share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

ColumnKind = Literal["number", "date", "text"]
TaskKind = Literal["regression", "classification"]


class Record(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)


FamilyName = Literal["gaussian", "positive", "heavy", "count", "binomial", "binary", "multiclass", "ordinal"]
