"""The types of the arguments that the metrics and the plots share."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from skcalib._data.frames import MatrixLike, VectorLike

#: One column, or several in a frame, a dict or a 2-D array.
Columns: TypeAlias = VectorLike | MatrixLike | Mapping[str, VectorLike]
#: The label of one class.
Label: TypeAlias = str | bool | int | float | np.generic
#: What is predicted: the chance of a click, a value's mean, or each class's chance.
Outcome: TypeAlias = Literal["click", "value", "class"]
