"""Attribution for the three operations, by their names."""

from typing import Any

from numlib import analysis
from numlib.analysis import Attribution, LogitParts
from numlib.models import LanguageModel
from numlib.tasks import arithmetic_prompts


def attribute_heads(model: LanguageModel, task: str, pairs: Any, template: str | None = None) -> LogitParts:
    """:func:`numlib.analysis.attribute_heads` for some pairs: Figure 5 of Kadlčík et al. (2025).

    ``task`` and ``template`` are as for :func:`numlib.tasks.evaluate`.
    """
    return analysis.attribute_heads(model, arithmetic_prompts(task, pairs, template))


def attribute_tokens(
    model: LanguageModel, task: str, pair: tuple[int, int], template: str | None = None, *, steps: int = 256
) -> Attribution:
    """:func:`numlib.analysis.attribute_tokens` for one pair, in so many ``steps``.

    ``task`` and ``template`` are as for :func:`numlib.tasks.evaluate`.
    """
    return analysis.attribute_tokens(model, arithmetic_prompts(task, [pair], template), fields=(), steps=steps)
