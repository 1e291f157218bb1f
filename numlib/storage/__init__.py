"""Result tables with their provenance, and the tables that ship with the book."""

from numlib.storage._results import load_result, published, save_result, stored, stored_models

__all__ = ["load_result", "published", "save_result", "stored", "stored_models"]
