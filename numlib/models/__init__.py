"""The engine: ask a model anything, read what it computes, and edit that.

Start with :func:`load_model` and :class:`Prompts`. However prompts are batched, each result is that of a plain
transformers pass over one prompt.
"""

from numlib.models._ask import ask
from numlib.models._load import load_model
from numlib.models._model import LanguageModel
from numlib.models._number_states import number_states
from numlib.models._prompts import Prompts
from numlib.models._states import activations, hidden_states, number_positions
from numlib.models._untrained import load_untrained

# isort: split
# For numlib's other packages. Only what `__all__` lists is public.
from numlib.models._asker import CHUNK, Asker, take_answers
from numlib.models._batches import run_batches
from numlib.models._contrast import Contrast, answer_ranks
from numlib.models._corrections import Correction
from numlib.models._cpu import tuned_for_cpu
from numlib.models._custom import weights_digests
from numlib.models._forward import next_tokens, states_and_choices
from numlib.models._gradients import Attribution, token_gradients
from numlib.models._layout import find_layout
from numlib.models._model import check_model
from numlib.models._number_states import CONTEXT
from numlib.models._parts import LogitParts, logit_parts
from numlib.models._perplexity import surprise
from numlib.models._prompter import At, Encoded, Prompter
from numlib.models._prompts import as_prompts, parse_template
from numlib.models._sites import places_of, site_layers
from numlib.models._slopes import lead_slopes
from numlib.models._steady import steady
from numlib.models._trunk import chosen_layers, lens_logits

__all__ = [
    "LanguageModel",
    "Prompts",
    "activations",
    "ask",
    "hidden_states",
    "load_model",
    "load_untrained",
    "number_positions",
    "number_states",
]
