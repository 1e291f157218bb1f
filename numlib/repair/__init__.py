"""A repair of a model's numeric answers, learned from its own answers and no true one."""

from numlib.repair._fit import fit_repair
from numlib.repair._repair import Repair, load_repair

# isort: split
# For numlib's other packages. Only what `__all__` lists is public.
from numlib.repair._command import as_text, repair_and_test, split_pairs
from numlib.repair._fit import Scorer, late_layers, learn, repair_of
from numlib.repair._own_answers import OwnAnswers, number_vocabulary, own_answers
from numlib.repair._read_out import ReadOut

__all__ = ["Repair", "fit_repair", "load_repair"]
