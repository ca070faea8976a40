"""Simulate ranked lists, where an item's slot changes its chance of a click."""

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state

from skcalib._base.parameters import Seed, check_number
from skcalib.datasets._sampling import bundle, shift_for_rate


def make_position_log(
    n_samples: int = 50_000,
    *,
    n_positions: int = 10,
    ctr: float = 0.15,
    position_bias: float = 0.7,
    ranker_noise: float = 1.0,
    nonlinear: bool = False,
    item_interaction: float = 0.0,
    device_interaction: float = 0.0,
    n_queries: int | None = None,
    hidden_quality: float = 0.0,
    trust_bias: float = 0.0,
    as_frame: bool = False,
    random_state: Seed = None,
) -> Bunch:
    """Simulate ranked lists, their clicks, and the true CTR of every slot.

    A ranker sorts each list by the true logit of relevance plus noise, so good items
    tend to sit on top. An item in slot ``k`` is clicked with probability
    ``relevance * k ** -decay``, where ``decay`` is ``position_bias`` unless it is
    made to differ by item or device.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of impressions. The last list is cut short if need be.
    n_positions : int, default=10
        The length of each list.
    ctr : float, default=0.15
        The mean relevance: the click rate that the items would have in slot 1.
    position_bias : float, default=0.7
        How fast attention falls down the list. With 0 the slot has no effect.
    ranker_noise : float, default=1.0
        The spread of the ranker's error, in logits. With 0 it sorts perfectly, and
        with 100 the order is all but random.
    nonlinear : bool, default=False
        Whether the logit of relevance has curves and interactions, or is linear in
        ``x0`` to ``x3``.
    item_interaction : float, default=0.0
        Multiplies ``decay`` by ``exp(item_interaction * x4)``.
    device_interaction : float, default=0.0
        Multiplies ``decay`` by ``exp(device_interaction * device)``.
    n_queries : int, default=None
        How many queries the lists answer, each with its own ``n_positions`` items. By
        default every list has new items.
    hidden_quality : float, default=0.0
        The spread, in logits, of a part of relevance that the ranker knows and
        ``data`` lacks.
    trust_bias : float, default=0.0
        Users click an irrelevant item that they see in slot ``k`` with probability
        ``trust_bias / k``.
    as_frame : bool, default=False
        Whether ``data`` is a pandas frame, which needs pandas, or a float array.
    random_state : int, RandomState instance or None, default=None
        Seeds the whole log.

    Returns
    -------
    Bunch
        ``data`` has the columns ``feature_names``: ``position`` (from 1), ``device``
        (0 or 1) and ``x0`` to ``x4``. ``target`` is the click, ``session`` numbers
        the lists and ``item`` the items, and ``ranker_score`` is the ranker's logit
        before its noise. The truth is ``true_proba`` (the CTR in the logged slot),
        ``true_relevance`` (in slot 1), ``expected_relevance`` (its mean over the hidden
        quality), ``true_slot_proba`` (in every slot, of shape
        ``(n_samples, n_positions)``) and ``true_position_effect`` (each slot's mean
        CTR over that of slot 1).

    Examples
    --------
    >>> from skcalib.datasets import make_position_log
    >>> log = make_position_log(1000, n_positions=4, as_frame=True, random_state=0)
    >>> log.data["position"].head(6).tolist()
    [1, 2, 3, 4, 1, 2]
    >>> log.true_position_effect.round(2)
    array([1.  , 0.62, 0.46, 0.38])
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(n_positions, "n_positions", 1, integer=True)
    check_number(ctr, "ctr", 1e-9, 0.999)
    check_number(position_bias, "position_bias", 0, 10)
    check_number(ranker_noise, "ranker_noise", 0)
    check_number(item_interaction, "item_interaction", -5, 5)
    check_number(device_interaction, "device_interaction", -5, 5)
    check_number(1 if n_queries is None else n_queries, "n_queries", 1, integer=True)
    check_number(hidden_quality, "hidden_quality", 0, 5)
    check_number(trust_bias, "trust_bias", 0, 1)
    rng = check_random_state(random_state)

    session, slot = np.divmod(np.arange(n_samples), n_positions)
    device = rng.randint(2, size=session[-1] + 1)[session]
    item, n_items = np.arange(n_samples), n_samples
    if n_queries is not None:
        query = rng.randint(n_queries, size=session[-1] + 1)[session]
        item, n_items = query * n_positions + slot, n_queries * n_positions
    x = rng.normal(size=(5, n_items))[:, item]
    hidden = rng.normal(0, hidden_quality, n_items)[item] if hidden_quality else 0
    if nonlinear:
        logit = np.sin(1.5 * x[0]) + 0.6 * x[1] * np.sign(x[2]) - 0.7 * np.abs(x[3])
    else:
        logit = np.array([0.8, -0.5, 0.3, 0.2]) @ x[:4]
    known, logit = logit, logit + hidden
    ranked = np.lexsort((-logit - rng.normal(0, ranker_noise, n_samples), session))
    x, known, logit, item = x[:, ranked], known[ranked], logit[ranked], item[ranked]

    shift = shift_for_rate(logit, ctr)
    relevance = expit(logit + shift)
    nodes, mass = np.polynomial.hermite_e.hermegauss(15 if hidden_quality else 1)
    expected = (
        expit(known[:, None] + shift + hidden_quality * nodes) @ mass / mass.sum()
    )
    scale = np.exp(item_interaction * x[4] + device_interaction * device)
    rank = np.arange(1, n_positions + 1)
    seen = rank ** (-position_bias * scale[:, None])
    slot_proba = (
        relevance[:, None] + np.outer(1 - relevance, trust_bias / rank)
    ) * seen
    true_proba = slot_proba[np.arange(n_samples), slot]
    columns = {
        "position": slot + 1,
        "device": device,
        **{f"x{i}": values for i, values in enumerate(x)},
    }
    return bundle(
        columns,
        (rng.uniform(size=n_samples) < true_proba).astype(np.int64),
        as_frame,
        session=session,
        true_proba=true_proba,
        item=item,
        ranker_score=logit,
        true_relevance=slot_proba[:, 0].copy(),
        expected_relevance=expected + (1 - expected) * trust_bias,
        true_slot_proba=slot_proba,
        true_position_effect=slot_proba.mean(axis=0) / slot_proba[:, 0].mean(),
    )
