"""Fields that are NumPy arrays in memory and lists in JSON."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator


def _array(values: Any, dtype: type) -> Any:
    try:
        return np.asarray(values, dtype=dtype)
    except (TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


_AS_LIST = PlainSerializer(np.ndarray.tolist, return_type=list)
Array = Annotated[Any, PlainValidator(partial(_array, dtype=np.float64)), _AS_LIST]
KeyArray = Annotated[Any, PlainValidator(partial(_array, dtype=np.uint64)), _AS_LIST]
