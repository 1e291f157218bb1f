"""What a chapter needs to run under papermill: checked parameters, and sentences and tables for its page."""

from numlib.runs._evidence import origin, stored_for
from numlib.runs._page import literal, say, show
from numlib.runs._parameters import begin

__all__ = ["begin", "literal", "origin", "say", "show", "stored_for"]
