"""Get the plan of a fitted model, through Pipelines, frozen estimators and wrappers.

An estimator that can be served has a method ``_plan()``. A wrapper that adds nothing at
predict time gets one from :class:`~skcalib._base.served.ServedByInnerMixin`.
"""

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skcalib._base.inner import unfreeze
from skcalib._base.inner.nesting import real_steps
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LiveScore


def plan_of(model: object) -> Plan:
    """Return the plan of a model that can be served without its Python objects."""
    plan = find_plan(model)
    if isinstance(plan, LiveScore):
        raise TypeError(
            f"{plan.name} cannot be exported. Pass a temperature, group isotonic, MBCT "
            "or refine calibrator over ScoreColumn, a Pipeline of them, a "
            "KaplanMeierWinRate or an OutbidRate. A search holds its model in "
            "best_estimator_. Store any other object with skops or pickle."
        )
    for stage in plan.walk():
        if isinstance(stage.source, LiveScore):
            raise TypeError(
                f"This {stage.name} wraps a live {stage.source.name}, which cannot be "
                "exported. Take its map alone with detach(), which reads the score "
                "from a ScoreColumn, or store it whole with skops."
            )
    return plan


def find_plan(model: object) -> Plan | LiveScore:
    """Return a model's plan, or else name the part of it that has none."""
    model = unfreeze(model)
    if hasattr(model, "_plan"):
        plan: Plan | LiveScore = model._plan()
        return plan
    if isinstance(model, Pipeline) and (steps := real_steps(model)):
        stages: list[Stage] = []
        for step in steps:
            if isinstance(plan := find_plan(step), LiveScore):
                return plan
            stages += plan.stages
        return Plan(tuple(stages))
    return LiveScore(type(model).__name__)


def served_model(model: object) -> object:
    """Return the model to store: the one inside wrappers that add nothing to it."""
    inner = unfreeze(model)
    if not hasattr(inner, "_served_model"):
        return model
    check_is_fitted(inner)
    served = inner._served_model()
    if inner._renumbering():
        raise ValueError(
            f"This {type(inner).__name__} hides columns of an array from the model "
            "inside it, which would then read the wrong ones. Fit it on a dataframe, "
            "or take its estimator_ and leave those columns out."
        )
    return served_model(served)
