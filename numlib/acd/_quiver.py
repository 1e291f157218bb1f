"""Quivers: which of seven mutation classes does an 11 × 11 exchange matrix belong to?"""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from numlib._progress import progress
from numlib.acd._task import Arrays, Task, at_random, split

SIZES = {11: 7}
VARIANTS = ("sorted", "renumbered", "by degree")

#: By ACD's file stem, in the order of the labels: the last vertex of the seed's path, the edges that join the
#: other vertices to it (with 2 for a heavy edge), and the most mutations.
CLASSES = {
    "A_11": (10, (), 99),
    "BD_11_depth9": (8, ((8, 9, 2), (1, 10, 1)), 9),
    "D_11": (9, ((8, 10, 1),), 99),
    "BE_11_depth8": (8, ((8, 9, 2), (2, 10, 1)), 8),
    "BB_11_depth10": (8, ((8, 9, 2), (0, 10, 2)), 10),
    "E_11_depth9": (9, ((2, 10, 1),), 9),
    "DE_11_depth9": (8, ((2, 9, 1), (7, 10, 1)), 9),
}


def mutate(matrices: np.ndarray, k: int) -> np.ndarray:
    """Mutation at vertex k, of one exchange matrix or of a stack of them."""
    column, row = matrices[..., :, k, None], matrices[..., None, k, :]
    result = matrices + (np.abs(column) * row + column * np.abs(row)) // 2
    result[..., k, :], result[..., :, k] = -matrices[..., k, :], -matrices[..., :, k]
    return np.asarray(result)


def _mix(x: np.ndarray) -> np.ndarray:
    """The finaliser of splitmix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return np.asarray(x ^ x >> 31)


def _colours(matrices: np.ndarray) -> np.ndarray:
    """A hash of each vertex's surroundings that ignores the numbering. It is not a proven canonical form."""
    entries = np.arange(-8, 9)
    table = _mix((256 * entries[:, None] + entries).astype(np.uint64))
    weights, colours = table[matrices + 8, matrices.swapaxes(1, 2) + 8], np.ones(matrices.shape[:2], dtype=np.uint64)
    for _ in range(6):
        colours = _mix(3 * colours + np.einsum("nij,nj->ni", weights, colours) + 1)
    return colours


def mutation_class(stem: str) -> np.ndarray:
    """Every matrix within the class's depth of its seed, once for each up to renumbering."""
    end, extra, depth = CLASSES[stem]
    frontier = np.zeros((1, 11, 11), dtype=np.int8)
    for old, new, weight in (*((i, i + 1, 1) for i in range(end)), *extra):
        source, sink = (new, old) if old % 2 else (old, new)
        frontier[0, source, sink], frontier[0, sink, source] = 1, -weight
    found, seen = [frontier], _colours(frontier).sum(axis=1)
    while len(frontier) and len(found) <= depth:
        steps = [mutate(frontier, k) for k in range(11)]
        keys, first = np.unique(np.concatenate([_colours(step).sum(axis=1) for step in steps]), return_index=True)
        is_new = ~np.isin(keys, seen, kind="sort")  # NumPy 2.0's other method overflows on these hashes
        frontier = np.concatenate(steps)[first[is_new]]
        seen = np.union1d(seen, keys)
        found.append(frontier)
    return np.concatenate(found)


def _renumbered(matrices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    order = ranks.argsort(axis=1, kind="stable")
    return np.asarray(matrices[np.arange(len(matrices))[:, None, None], order[:, :, None], order[:, None, :]])


def _ranks_by_degree(matrices: np.ndarray) -> np.ndarray:
    """Vertices by their number of edges, of those going out, and of heavy ones; then by their neighbours' ranks.

    Programs for canonical forms refine an ordered partition in this way, so that like vertices get like numbers in
    every matrix. A hash scatters them.
    """

    def ranked(keys: np.ndarray) -> np.ndarray:
        return np.asarray((keys[:, :, None] > keys[:, None, :]).sum(axis=2))

    back, joined = matrices.swapaxes(1, 2), matrices != 0
    heavy, kinds = np.abs(matrices) + np.abs(back) == 3, 5 * (matrices + 2) + back + 3
    ranks = ranked(64 * joined.sum(axis=2) + 8 * (matrices > 0).sum(axis=2) + heavy.sum(axis=2))
    for _ in range(5):
        around = -np.sort(-np.where(joined, 25 * ranks[:, None, :] + kinds, 0), axis=2)[:, :, :6]
        ranks = ranked(np.dstack([ranks, around]) @ 300 ** np.arange(6, -1, -1))
    return ranks


def generate(n: int, variant: str, rng: np.random.Generator) -> Arrays:
    classes = [mutation_class(stem) for stem in progress(CLASSES, "quivers")]
    matrices, sizes = np.concatenate(classes), [len(each) for each in classes]
    # The vertex numbers that the search leaves would give the seed away.
    ranks = rng.random((len(matrices), n)) if variant == "renumbered" else np.vstack(list(map(_colours, classes)))
    x = _renumbered(matrices, ranks)
    if variant == "by degree":
        x = np.vstack([_renumbered(part, _ranks_by_degree(part)) for part in np.array_split(x, 50)])
    training = np.concatenate([at_random(size, size - size // 5, rng) for size in sizes])
    return split(x.reshape(len(x), -1), np.repeat(np.arange(len(sizes)), sizes), training, rng)


def shortcut(task: Task) -> np.ndarray:
    """How often each entry occurs, wherever it stands."""
    train, test = (
        np.column_stack([(x == entry).sum(axis=1) for entry in (-2, -1, 1, 2)]) for x in (task.x_train, task.x_test)
    )
    return np.asarray(DecisionTreeClassifier(random_state=0).fit(train, task.y_train).predict(test))
