"""Find the Pipelines that are fitting the current step."""

import traceback
from collections.abc import Iterator

from sklearn.pipeline import Pipeline


def enclosing_pipelines() -> Iterator[Pipeline]:
    """Yield each Pipeline that has a method on the call stack.

    scikit-learn tells a step nothing of the steps after it. Nor can the step mark its
    output for them, since most of them are not ours. The call stack is the one place
    that shows both.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").endswith(".pipeline"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Pipeline):
                yield owner
