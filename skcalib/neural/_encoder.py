"""Turn the columns of ``X`` into the codes and numbers that a network reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from skcalib._data.columns import read_quantity
from skcalib._data.fields import Field, fit_field
from skcalib._data.frames import ColumnKey, MatrixLike, resolve_column
from skcalib._data.vectors import refuse_rows
from skcalib._data.views import encode_fields

#: Standardised numbers are clipped here, so that no outlier sends a logit astray.
LARGEST_DEVIATION = 8.0


def _read_finite(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    try:
        values = read_quantity(X, key)
    except TypeError as error:
        raise TypeError(f"{error} To embed it, list it in field_columns.") from None
    refuse_rows(np.isinf(values), values, key, "Cap it, or mark it as missing.")
    return values


@dataclass(frozen=True)
class Numeric:
    """A standardised column. A gap reads as the mean, with a flag if fit saw some."""

    name: ColumnKey
    mean: float
    scale: float
    has_gaps: bool

    @classmethod
    def fit(cls, X: MatrixLike, key: ColumnKey, weight: np.ndarray) -> Self:
        """Learn the mean and the standard deviation. Rows of weight zero add none."""
        values, weight = _read_finite(X, key)[weight > 0], weight[weight > 0]
        present = ~np.isnan(values)
        has_gaps = bool(present.any() and not present.all())
        values, weight = values[present], weight[present]
        if not len(values) or values.min() == values.max():
            # Nothing can be learnt of a constant, so every value of it reads as zero.
            return cls(key, 0.0, np.inf, has_gaps)
        mean = np.average(values, weights=weight)
        variance = np.average((values - mean) ** 2, weights=weight)
        return cls(key, float(mean), float(np.sqrt(variance)), has_gaps)

    def read(self, X: MatrixLike) -> list[np.ndarray]:
        """Return the standardised column of ``X``, and its flag if it has one."""
        z = (_read_finite(X, self.name) - self.mean) / self.scale
        value = np.nan_to_num(z).clip(-LARGEST_DEVIATION, LARGEST_DEVIATION)
        return [value, np.isnan(z)] if self.has_gaps else [value]


@dataclass(frozen=True)
class Encoder:
    """The vocabularies of the embedded columns, and the scales of the others."""

    fields: tuple[Field, ...]
    numerics: tuple[Numeric, ...]

    @classmethod
    def fit(
        cls,
        X: MatrixLike,
        field_names: Sequence[ColumnKey],
        numeric_names: Sequence[ColumnKey],
        weight: np.ndarray,
    ) -> Self:
        """Learn from the named columns of ``X``."""
        return cls(
            tuple(fit_field(X, name, weight)[0] for name in field_names),
            tuple(Numeric.fit(X, name, weight) for name in numeric_names),
        )

    def with_ids_of(self, X: MatrixLike) -> Self:
        """Return an encoder that also knows the ids in ``X``."""

        def extend(field: Field) -> Field:
            other, _ = fit_field(X, field.name)
            if field.binned or other.binned or other.kind != field.kind:
                return field
            return replace(field, values=np.union1d(field.values, other.values))

        return replace(self, fields=tuple(map(extend, self.fields)))

    def read(self, X: MatrixLike) -> dict[str, np.ndarray]:
        """Return the ``codes`` and the ``numbers`` of ``X``, one row for each row."""
        numbers = [part for numeric in self.numerics for part in numeric.read(X)]
        n_rows = X.shape[0]
        return {
            "codes": read_codes(self.fields, X),
            "numbers": np.array(numbers, np.float32).reshape(len(numbers), n_rows).T,
        }

    def input_names(self, embedding_size: int) -> list[ColumnKey]:
        """Return the column behind each entry of a row's embedding."""
        widths = [(field.name, embedding_size) for field in self.fields]
        widths += [(numeric.name, 1 + numeric.has_gaps) for numeric in self.numerics]
        return [name for name, width in widths for _ in range(width)]


def read_codes(fields: Sequence[Field], X: MatrixLike) -> np.ndarray:
    """Return the codes of ``X``, with one column for each field."""
    codes = np.array(encode_fields(fields, X), np.int64)
    return codes.reshape(len(fields), X.shape[0]).T


def resolve_columns(X: MatrixLike, keys: Sequence[ColumnKey]) -> list[ColumnKey]:
    """Return the distinct columns that ``keys`` name, by name or by position."""
    return list(dict.fromkeys(resolve_column(X, key) for key in keys))


def refuse_sparse(X: MatrixLike) -> None:
    """Refuse one-hot input, since a network embeds the ids themselves."""
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, but a network needs dense columns. Pass the ids as they "
            "are, without one-hot encoding, and list them in field_columns."
        )
