"""Make a smaller copy of a calibrator whose map is lookup tables."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from skcalib._base.mapped import MapMixin
from skcalib._base.parameters import check_number
from skcalib._data.fields import MISSING, Field
from skcalib._data.vocabulary import keep_codes
from skcalib._model.maps import CalibrationMap, ClassMaps
from skcalib._model.pruning import Gains, all_cells, prune_map, recoded, rounded

#: A pruned model's corrections keep this many decimals. That moves a prediction by a
#: few parts in 1,000 at most, and takes more than half the size off a file.
DECIMALS = 3


class PruneMixin(MapMixin):
    """For a calibrator that keeps sums over the cells of each of its tables."""

    #: The name of the fitted attribute that holds them.
    _cell_sums: ClassVar[str]

    def prune(self, keep: float = 0.99) -> Self:
        """Return a smaller copy, without the cells that gain the least.

        Cells go from the tables and from any second stage. So do the ids and columns
        that no cell reads any more: the copy takes them for unseen, and so cannot give
        their ``coverage``. Corrections are rounded to three decimals. No data is
        needed, so a loaded model can be pruned.

        Parameters
        ----------
        keep : float, default=0.99
            The share of the gain in log loss to keep, as estimated from each cell's
            size and correction. The global curve always stays. With 1, no prediction
            changes.

        Returns
        -------
        estimator
            A fitted model of the same class. This one is left as it is.

        Examples
        --------
        >>> from skcalib import MBCTCalibrator, ScoreColumn
        >>> from skcalib.datasets import make_ctr_log
        >>> log = make_ctr_log(as_frame=True, random_state=0)
        >>> model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["item"])
        >>> small = model.fit(log.data, log.target).prune(keep=0.9)
        >>> X, y = log.data, log.target
        >>> bool(small.score(X, y) > model.score(X, y) - 0.005)
        True
        """
        check_number(keep, "keep", 0, 1)
        maps, kept_sums = [], []
        for _, fitted, tables in self._maps_by_class():
            sums = getattr(self, self._cell_sums)[tables]
            gains = Gains.of(fitted, self._counts_and_levels(fitted, sums))
            fitted, sums = prune_map(fitted, sums, gains, 1 - keep)
            if keep < 1:
                fitted = rounded(fitted, DECIMALS)
                sums = [_significant(each, DECIMALS) for each in sums]
            maps.append(fitted)
            kept_sums += sums

        # A shallow copy is safe, since fitting only rebinds attributes.
        result = copy(self)
        result.fields_, maps = _without_unused_ids(self.fields_, maps)
        many = isinstance(self.map_, ClassMaps)
        result.map_ = replace(self.map_, maps=maps) if many else maps[0]
        setattr(result, self._cell_sums, kept_sums)
        result._drop_unused_fields(result._fields_to_keep())
        return result

    def _counts_and_levels(
        self, fitted: CalibrationMap, sums: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        """Return each cell's weight and typical correction, table by table."""
        return sums

    def _fields_to_keep(self) -> Sequence[int]:
        """Return the fields that stay even if the map does not read them."""
        raise NotImplementedError


def _without_unused_ids(
    fields: Sequence[Field], maps: Sequence[CalibrationMap]
) -> tuple[list[Field], list[CalibrationMap]]:
    """Return fields of only the ids that some cell has, and the maps in their codes."""
    every = [cells for fitted in maps for cells in all_cells(fitted)]
    smaller, kept = list(fields), {}
    for number, field in enumerate(fields):
        if field.binned or not len(field.values):
            continue
        # The first and the last id stay, to tell the column's type and its range.
        used = [cells.codes for cells in every if cells.field == number]
        codes = np.unique(np.concatenate([[MISSING, 1, field.unseen - 1], *used]))
        narrow = keep_codes(field, codes)
        dropped = np.delete(field.values, codes[1:] - 1)
        # A dropped id must not pass for another spelling of one that stays.
        if len(dropped) and (narrow.respell(dropped) == dropped).all():
            smaller[number], kept[number] = replace(narrow, recurs=False), codes
    return smaller, [recoded(fitted, kept) for fitted in maps]


def _significant(values: np.ndarray, digits: int) -> np.ndarray:
    """Round fractions to some significant digits, and leave whole numbers alone."""
    scale = 10.0 ** (digits - np.ceil(np.log10(np.abs(values).clip(1e-18)))).clip(0)
    return np.asarray(np.rint(values * scale) / scale)
