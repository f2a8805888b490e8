"""Type aliases for arrays by dtype. Shapes are documented where the aliases are used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]  # any dtype, or a collection of mixed dtypes
type BoolArray = NDArray[np.bool_]
type StrArray = NDArray[np.str_]
type FloatArray = NDArray[np.floating[Any]]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type Int8Array = NDArray[np.int8]
type Int16Array = NDArray[np.int16]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type UInt8Array = NDArray[np.uint8]
type UInt16Array = NDArray[np.uint16]
type UInt32Array = NDArray[np.uint32]
type UInt64Array = NDArray[np.uint64]
