"""Why a model answers as it does, on any prompts: its errors, its layers, and what happens when they are changed.

Each function is a few calls of :mod:`numlib.models` with the control that its claim needs.
"""

from numlib.analysis._attribution import attribute_heads, attribute_tokens, logit_lens
from numlib.analysis._errors import (
    compare_answers,
    confidence,
    error_link,
    error_rate,
    errors_by,
    errors_by_digit,
    errors_by_distance,
    errors_by_token,
)
from numlib.analysis._heads import scale_heads
from numlib.analysis._patching import patch, steer
from numlib.analysis._side_effects import compare_perplexity
from numlib.analysis._tracing import first_readable, second_choice, trace_errors
from numlib.models import Attribution, LogitParts

# isort: split
# For numlib's other packages. Only what `__all__` lists is public.
from numlib.analysis._heads import head_count
from numlib.analysis._patching import at_random, follow, put
from numlib.analysis._side_effects import modes_of, perplexity_change, sample_paragraphs
from numlib.analysis._tracing import traced

__all__ = [
    "Attribution",
    "LogitParts",
    "attribute_heads",
    "attribute_tokens",
    "compare_answers",
    "compare_perplexity",
    "confidence",
    "error_link",
    "error_rate",
    "errors_by",
    "errors_by_digit",
    "errors_by_distance",
    "errors_by_token",
    "first_readable",
    "logit_lens",
    "patch",
    "scale_heads",
    "second_choice",
    "steer",
    "trace_errors",
]
