"""A word of warning where a model's defaults may not be what its user wants."""

from collections.abc import Mapping
from typing import Any

from openknn.cli.terminal import say

_MANY, _AT_LEAST = 0.2, 0.1  # a small model's estimate can be high from doubt alone, so its range must agree
_CHOICES = {"false_reject", "false_accept", "threshold"}


def mention_many_rejections(rates: Any, options: Mapping[str, Any], cure: str) -> None:
    """Unless the user has chosen a rate.

    `rates` are a model's, or an evaluation. `cure` is the command that takes an option.
    """
    false_reject, (low, _) = rates.false_reject or 0, rates.false_reject_range or (1, 1)
    if false_reject >= _MANY and low >= _AT_LEAST and not options.keys() & _CHOICES:
        say(
            f"Expect about {false_reject:.0%} of later rows of known classes to be turned away: the default "
            "puts keeping unseen classes out first. To turn fewer away and let more in, use "
            f"`{cure} false_reject=0.05`."
        )
