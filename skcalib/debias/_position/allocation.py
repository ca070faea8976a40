"""Fill the slots of a page from its candidates."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from skcalib._base.parameters import check_choice
from skcalib._data.columns import as_numbers, read_number_block
from skcalib._data.frames import MatrixLike, VectorLike, as_matrix_like, column_names
from skcalib._data.vectors import check_length, check_probabilities, refuse_rows

#: Marks a slot for which no candidate is left.
EMPTY = -1


def allocate_slots(
    slot_ctr: MatrixLike, bids: VectorLike, *, method: str = "greedy"
) -> np.ndarray:
    """Choose a different candidate for each slot, by expected revenue: CTR x bid.

    Parameters
    ----------
    slot_ctr : array-like of shape (n_candidates, n_slots)
        Each candidate's CTR in each slot, as from ``predict_slots``.
    bids : array-like of shape (n_candidates,) or (n_candidates, n_slots)
        What each candidate pays for a click, in any slot or in each.
    method : {"greedy", "optimal"}, default="greedy"
        ``"greedy"`` fills the slots in order, each with the best candidate left, as
        in Huang et al. (SIGIR 2021); a tie goes to the earlier candidate. It is
        optimal where CTR is relevance times an effect that falls down the page,
        and each candidate has one bid.
        ``"optimal"`` maximises the total for any CTRs, by solving the assignment
        problem.

    Returns
    -------
    ndarray of shape (n_slots,)
        The row of ``slot_ctr`` to show in each slot. With fewer candidates than
        slots, those left empty hold -1: mask them before indexing.

    Examples
    --------
    >>> from skcalib import allocate_slots
    >>> slot_ctr = [[0.10, 0.09], [0.09, 0.01]]
    >>> allocate_slots(slot_ctr, [1, 1])
    array([0, 1])
    >>> allocate_slots(slot_ctr, [1, 1], method="optimal")
    array([1, 0])
    """
    check_choice(method, "method", ["greedy", "optimal"])
    table = as_matrix_like(slot_ctr)
    if len(table.shape) != 2:
        raise ValueError(
            f"slot_ctr must have shape (n_candidates, n_slots), got {table.shape}. "
            "Pass the result of predict_slots."
        )
    ctr = read_number_block(table, column_names(table))
    for slot, column in enumerate(ctr.T):
        check_probabilities(column, f"slot_ctr[:, {slot}]")

    revenue, chosen = ctr * _read_bids(bids, *ctr.shape), np.full(ctr.shape[1], EMPTY)
    if method == "optimal":
        candidates, slots = linear_sum_assignment(revenue, maximize=True)
        chosen[slots] = candidates
    else:
        for slot in range(min(revenue.shape)):
            chosen[slot] = revenue[:, slot].argmax()
            revenue[chosen[slot]] = -np.inf
    return chosen


def _read_bids(bids: VectorLike, n_candidates: int, n_slots: int) -> np.ndarray:
    """Return the bids as one column, or as one for each slot."""
    table = as_matrix_like(bids)
    if len(table.shape) == 2:
        bid = read_number_block(table, column_names(table))
    else:
        bid = as_numbers(bids, "bids")[:, None]
    if bid.shape[1] not in (1, n_slots):
        raise ValueError(
            f"bids has {bid.shape[1]} columns, but slot_ctr has {n_slots} slots. Give "
            "each candidate one bid, or one for each slot."
        )
    check_length(bid, n_candidates, "bids")
    for column in bid.T:
        valid = np.isfinite(column) & (column >= 0)
        refuse_rows(~valid, column, "bids", "Bids must be finite and not negative.")
    return bid
