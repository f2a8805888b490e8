"""Resolution of a `threshold` argument to one score threshold per class."""

import math
from collections.abc import Mapping
from numbers import Real

from ..runtime.errors import SeldetError

type Threshold = float | Mapping[str, float] | None

WILDCARD_CLASS = "*"


def resolve_thresholds(
    threshold: Threshold, defaults: Mapping[str, float], max_score: float = 1
) -> dict[str, float]:
    """Validate `threshold` and return the score threshold of every class.

    Parameters
    ----------
    threshold : float, mapping of str to float, or None
        One threshold for all classes, thresholds by class name, or None for `defaults`. In a mapping, the
        key `"*"` applies to the classes that are not named. There is no lower bound.
    defaults : mapping of str to float
        The default threshold of every class. Its keys are the valid class names.
    max_score : float
        The largest valid threshold. Pass `math.inf` if the scores are not probabilities.

    Returns
    -------
    dict of str to float
        The thresholds, with the keys of `defaults` in the same order.

    Raises
    ------
    SeldetError
        If a class is unknown, or a value is not a number or exceeds `max_score`.

    Examples
    --------
    >>> resolve_thresholds({"cat": 0.2, "*": 0.7}, {"cat": 0.5, "dog": 0.5})
    {'cat': 0.2, 'dog': 0.7}
    """
    if not isinstance(threshold, Mapping):
        threshold = {} if threshold is None else {WILDCARD_CLASS: threshold}
    for class_name, class_threshold in threshold.items():
        if class_name != WILDCARD_CLASS and class_name not in defaults:
            raise SeldetError(
                f"invalid threshold: there is no class {class_name!r}; the classes are {', '.join(defaults)}"
            )
        if not isinstance(class_threshold, Real) or math.isnan(class_threshold):
            raise SeldetError(f"threshold must be a number, got {class_threshold!r}")
        if class_threshold > max_score:
            raise SeldetError(f"threshold must be at most {max_score:g}, got {class_threshold:.15g}")
    return {
        class_name: float(threshold.get(class_name, threshold.get(WILDCARD_CLASS, default_threshold)))
        for class_name, default_threshold in defaults.items()
    }
