"""Files in the syntax that ACD documents, written here."""

import pytest

from numlib import NumlibError
from numlib.acd import load_task
from numlib.acd._quiver import CLASSES

PATH = [1] * 10 + [0] * 9
SPACED = " ".join(map(str, PATH))
PATTERN, OTHER = "0,1,2,3,1,0,1,2,2,1,0,1,3,2,1,0", "0," * 15 + "0"


def official(tmp_path, name, n, files):
    (tmp_path / "data").mkdir(exist_ok=True)
    for side in ("train", "test"):
        for file, text in files.items():
            (tmp_path / "data" / file.format(side)).write_bytes(text.encode())
    task = load_task(name, n, folder=tmp_path)
    assert task.variant == "official" and task.x_train.tolist() == task.x_test.tolist()
    return task.x_train.tolist(), task.y_train.tolist()


def test_lattice(tmp_path):
    files = {
        "lagrange_covers_{}_10_9.csv": f"{SPACED} ; {SPACED}\r\n\r\n",
        "matching_covers_{}_10_9.txt": f"{SPACED};{SPACED};{SPACED.replace('1', '-1')}".replace(" ", ","),
    }
    assert official(tmp_path, "lattice", 10, files) == ([PATH * 2] * 2, [0, 1])


@pytest.mark.parametrize("labels", ["1\n0\n", "0\n1\n"])
def test_weaving_with_either_meaning_of_the_labels(tmp_path, labels):
    files = {"weaving_pattern_{}_6.txt": f"({PATTERN})\n{OTHER}\n", "labels_{}_6.txt": labels}
    assert official(tmp_path, "weaving", 6, files)[1] == [1, 0]


def test_quiver_with_or_without_the_last_zero(tmp_path):
    files = {f"{stem}_bmatrices_{{}}.csv": "0,-2" + ",0" * (118 + i % 2) for i, stem in enumerate(CLASSES)}
    assert official(tmp_path, "quiver", None, files) == ([[0, -2] + [0] * 119] * 7, list(range(7)))


def test_grassmannian(tmp_path):
    files = {
        "3_4_12_valid_{}.txt": "\ufeff[[1, 1, 2, 3] [2, 5, 5, 6] [4, 7, 8, 9]]",
        "3_4_12_invalid_{}.txt": "[[4, 4, 6, 8], [6, 7, 11, 11], [8, 9, 12, 12]]",
    }
    x, y = official(tmp_path, "grassmannian", None, files)
    assert (x[1], y) == ([1, 1, 2, 3, 2, 5, 5, 6, 4, 7, 8, 9], [0, 1])


def test_schubert_padded_or_not(tmp_path):
    text = "([1, 3, 2, 4], [1, 3, 2, 4], [1, 4, 2, 3], 1)\n[1,3,2,4],[1,3,2,4],[1,4,2,3,5,6,7];1\n"
    row = [1, 3, 2, 4, 1, 3, 2, 4, 1, 4, 2, 3, 5, 6, 7]
    assert official(tmp_path, "schubert", 4, {"schubert_4_{}.txt": text}) == ([row] * 2, [1, 1])


GOOD = "(3, 4, 2, 0, 1, 5, 6, 7);1\n"


def test_mheight(tmp_path):
    assert official(tmp_path, "mheight", 8, {"mheight_8_{}.TXT": GOOD}) == ([[3, 4, 2, 0, 1, 5, 6, 7]], [1])


@pytest.mark.parametrize(
    ("name", "n", "files", "message"),
    [
        (
            "mheight",
            8,
            {"mHeight_8_{}.txt": GOOD + "\n(3, 4, 2, 0"},
            r"mHeight_8_train.txt, line 3: expected 9 integers",
        ),
        ("mheight", 8, {"mHeight_8_{}.txt": GOOD.replace("7", "6")}, "line 1: expected a permutation"),
        ("mheight", 8, {"mHeight_8_{}.txt": GOOD + "<html>"}, "line 2: expected only integers"),
        ("mheight", 8, {"mHeight_8_{}.txt": ""}, "has no rows"),
        ("mheight", 8, {"mHeight_9_{}.txt": GOOD}, "has no file mHeight_8_train"),
        ("schubert", 4, {"schubert_4_{}.txt": "([1, 2], [2, 1], 1)"}, "line 1: expected three lists"),
        ("weaving", 6, {"weaving_pattern_{}_6.txt": PATTERN, "labels_{}_6.txt": "1\n0"}, "2 labels for 1 patterns"),
        ("weaving", 6, {"weaving_pattern_{}_6.txt": f"{PATTERN}\n{OTHER}", "labels_{}_6.txt": "1\n1"}, "do not tell"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, name, n, files, message):
    with pytest.raises(NumlibError, match=message):
        official(tmp_path, name, n, files)
