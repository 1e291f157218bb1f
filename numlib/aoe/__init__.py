"""Adelic operation-preserved embeddings, AOE (Bae and Lee): a code for numbers that needs no training.

A rational number has one real value and, for each prime p, an expansion in base p that runs to the left.
Start with :class:`Adele`.
"""

from numlib.aoe._adele import Adele, ComplexAdele
from numlib.aoe._bridge import explain_embeddings
from numlib.aoe._encoder import AdelicEncoder
from numlib.aoe._module import AdelicEmbedding
from numlib.aoe._numbers import approximate, to_fraction

__all__ = [
    "Adele",
    "AdelicEmbedding",
    "AdelicEncoder",
    "ComplexAdele",
    "approximate",
    "explain_embeddings",
    "to_fraction",
]
