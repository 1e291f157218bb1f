"""A live language model: loading it, editing its number rows for a while, and saving the result."""

from numlib.models._model import LanguageModel, load_model

__all__ = ["LanguageModel", "load_model"]
