"""When one code may be called better than another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

SEEDS, LEARNED = 3, 0.9


def code_verdicts(runs: pd.DataFrame, by: Sequence[str], code: str = "AOE", rival: str = "learned") -> pd.Series:
    """For each value of the columns ``by``, whether a ``code`` is "ahead" of its ``rival``, "behind" it or "level".

    ``runs`` has a row for each seed, as from :func:`numlib.aoe.compare_encoders`. Ahead means that their intervals do
    not meet. It is "undecided" unless both have three seeds, and both are right on 90% of their training rows or of the
    test rows: a network that has not learned says nothing about its code.
    """
    from numlib.aoe import over_seeds

    ours, theirs = (over_seeds(runs[runs.method == name], by).set_index(list(by)) for name in (code, rival))
    theirs = theirs.loc[ours.index]
    fair = np.all([(t.seeds >= SEEDS) & (t.filter(like="accuracy").max(axis=1) >= LEARNED) for t in (ours, theirs)], 0)
    cases = {"undecided": ~fair, "ahead": ours.low > theirs.high, "behind": ours.high < theirs.low}
    return pd.Series(np.select(list(cases.values()), list(cases), "level"), ours.index)
