"""How parameters reach a chapter: from a command, from a sweep, and from plain papermill in another folder."""

import json
import math
import shlex
import sys

import nbformat
import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import ROOT, python, save_checkpoint, tiny_network, tiny_tokenizer

from numlib import NumlibError, NumlibWarning, plant_embeddings
from numlib.cli import main
from numlib.runs import begin, literal, load_numbers, load_rivals
from numlib.runs.chapter._parameters import check_parameters
from numlib.runs.execute._chapters import Chapter, book_chapters
from numlib.runs.execute._notebook import run_script


@pytest.mark.seconds
@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["-p", "modle", "x"], "no parameter modle. Did you mean model?"),
        (["-p", "periods", "[2,5]"], "parameter periods cannot be '[2,5]'"),
        pytest.param(["-p", "revision", "0123456"], "parameter revision cannot be 123456", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_parameter_fails_the_run_before_anything_loads(tmp_path, option, message):
    notebook = ROOT / "book" / "fourier.ipynb"
    done = python("-m", "papermill", notebook, "out.ipynb", "-p", "model", "absent.csv", *option, cwd=tmp_path)
    assert done.returncode != 0
    assert message in done.stderr and "no file absent.csv" not in done.stderr
    outputs = [output for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells for output in cell.get("outputs", ())]
    assert [output.traceback for output in outputs] == [[f"NumlibError: {outputs[0].evalue}"]]


@pytest.mark.parametrize(
    "parameters",
    [{"seed": "false"}, {"seed": True}, {"seed": -1}, {"size": "Quick"}, {"revision": 123456}, {"model": 1e56}],
)
def test_types_are_not_guessed(parameters):
    with pytest.raises(NumlibError, match=f"parameter {next(iter(parameters))} cannot be"):
        check_parameters(parameters)


@pytest.mark.parametrize("text", ["<script>x</script>", "`a` ``b``", "*a* [b](c)", " {a} + {b} = "])
def test_a_users_text_stays_text(text):
    (token,) = MarkdownIt().parseInline(literal(text))[0].children
    assert (token.type, token.content) == ("code_inline", text)


@pytest.mark.seconds
def test_a_chapter_prints_each_warning_once():
    script = """
import warnings
from numlib import NumlibWarning
from numlib.runs import begin
warnings.simplefilter("always")
for chapter in range(2):
    begin()
    for message in "aba":
        warnings.warn(message, NumlibWarning)
"""
    assert python("-c", script).stdout.splitlines() == ["Warning: a", "Warning: b"] * 2


def declaring(line):
    return Chapter("mine", f'# %% tags=["parameters"]\n{line}\n')


@pytest.mark.parametrize(
    ("line", "given", "expected"),
    [
        ("x = True", "false", False),
        ("x = False", "True", True),
        ("x = '1.0'", "1.10", "1.10"),
        ("x = 'a'", "None", "None"),
        ("x = 3", "50", 50),
        ("x = 0.5", "2", 2.0),
        ("x = (1, 2)", "3,4,5", (3, 4, 5)),
        ("x = (1, 2)", "[3]", (3,)),
        ("x = (1, 2)", ["3", "4"], (3, 4)),
        ("x = ['1.0']", ["1.10"], ["1.10"]),
        ("x = [(1, 2.5)]", [["3", "4.5"]], [(3, 4.5)]),
        ("x = []", ["1", "a"], [1, "a"]),
        ("x = {'a': 1}", {"b": "2"}, {"b": 2}),
        ("x = {'a': 1}", "{'b': 2}", {"b": 2}),
        ("x = None", "[7, 12]", [7, 12]),
        ("x = None", "false", False),
        ("x = None", "my file.csv", "my file.csv"),
        ("x: str = None", "2024", "2024"),
        ("x: str = None", "None", None),
        ("x: int | None = None", "7", 7),
        ("x: float = 1", "0.5", 0.5),
        ("x: Optional[list[float]] = None", ["7"], [7.0]),
        ("x: Path = 'a'", "7", "7"),
        ("revision = None", "0123456", "0123456"),
        ("revision = None", "1e5", "1e5"),
    ],
)
def test_a_parameter_gets_the_type_of_its_default(line, given, expected):
    (name,) = declaring(line).defaults
    assert repr(declaring(line).settings({name: given, "other": 1})) == repr({name: expected})


@pytest.mark.parametrize(
    ("line", "given"), [("x = 3", "2.5"), ("x = True", "maybe"), ("x = (1, 2)", "a"), ("x = 1", None), ("x = ''", [])]
)
def test_a_value_of_another_type_is_refused(line, given):
    with pytest.raises(NumlibError, match=r"parameter x cannot be .* its default is"):
        declaring(line).settings({"x": given})


def test_a_sweep_can_tell_a_list_from_a_grid():
    assert book_chapters()["fourier"].takes_list("periods") and declaring("x = (1, 2)").takes_list("x")
    assert declaring("x: list[int] | None = None").takes_list("x") and not declaring("x = 1").takes_list("x")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("neurons --set task=mul", "no parameter task"),
        ("neurons --task mul", "no parameter task"),
        ("--task=mul neurons", "no parameter task"),
        ("training --model gpt2", "no parameter model"),
        ("probes '--dataset=schubert 5'", "no parameter dataset"),
        ("atlas --revision main", "no parameter revision"),
        ("probes --modle gpt2", "Did you mean model?"),
        ("--task div arithmetic", "parameter task cannot be 'div'"),
    ],
)
def test_a_parameter_that_no_named_chapter_takes_is_refused(tmp_path, capsys, arguments, message):
    assert main(["run", *shlex.split(arguments), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


_FINDINGS = """
# %% [markdown]
# # Title
# %% tags=["parameters"]
model = "granite"
revision = None
device = "auto"
limits = (1, 2.5)
# %% [markdown] tags=["default-model"]
# It adds by turning clocks.
# %% [markdown] tags=["precomputed"]
# A long study.
# %% [markdown]
# The method.
"""


@pytest.mark.parametrize(
    ("parameters", "stays", "study_stays"),
    [
        (None, True, True),
        ({"model": "granite", "device": "cpu"}, True, True),
        ({"model": "distilbert/distilgpt2"}, False, False),
        ({"revision": "step1"}, False, False),
        ({"limits": (1, math.inf)}, False, True),
    ],
)
def test_prose_about_the_default_model_is_left_out_of_any_other_book(monkeypatch, parameters, stays, study_stays):
    monkeypatch.setattr("numlib.runs.execute._notebook._run_in_kernel", lambda *_: None)
    notebook = run_script(_FINDINGS, parameters, {}).notebook
    assert ("turning clocks" in notebook) == stays and "The method." in notebook
    assert ("A long study." in notebook) == study_stays
    assigned = {}
    for cell in json.loads(notebook)["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), {}, assigned)
    assert assigned == Chapter("mine", _FINDINGS).defaults | (parameters or {})


@pytest.mark.seconds
def test_controls_follow_their_arguments_and_not_an_earlier_begin(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr("warnings.showwarning", None)  # so that the one which begin sets is undone
    first, second = (
        str(save_checkpoint(tmp_path / name, network, tiny_tokenizer(range(10), digits=1)))
        for name, network in {"first": tiny_network(), "second": tiny_network(hidden_size=16)}.items()
    )
    begin(model=first, seed=5, dtype="bfloat16")
    numbers = load_numbers(second)
    untrained = load_rivals(numbers)["untrained"]
    assert untrained.source.startswith(second) and untrained.vectors.shape == numbers.vectors.shape
    assert np.array_equal(untrained.vectors, load_rivals(numbers, seed=0)["untrained"].vectors)
    monkeypatch.setattr(sys.modules["__main__"], "dtype", "bfloat16", raising=False)
    with pytest.warns(NumlibWarning, match="Pass it dtype=dtype"):
        load_numbers(second)


def test_a_chapter_that_does_not_pass_on_its_seed_is_told(tmp_path, monkeypatch):
    plant_embeddings(values=range(40)).save(tmp_path / "rows.safetensors")
    numbers = load_numbers(str(tmp_path / "rows.safetensors"))
    monkeypatch.setattr(sys.modules["__main__"], "seed", 3, raising=False)
    with pytest.warns(NumlibWarning, match="seed is 3, but this call uses 0"):
        (of_zero,) = load_rivals(numbers).values()  # a file has no untrained model
    assert not np.array_equal(of_zero.vectors, load_rivals(numbers, seed=3)["digit lookup"].vectors)


@pytest.mark.slow
def test_a_chapter_may_link_to_a_section_of_one_that_was_not_run(tmp_path):
    assert main(["run", "neurons", "--seed", "1", "--out", str(tmp_path)]) == 0
    page = (tmp_path / "html" / "book" / "neurons.html").read_text(encoding="utf-8")
    assert "unsure of most of its wrong\nanswers, so" in page  # a link over two lines, which is now plain text
    assert "Cutting the adder out" in page and "The first is a surprise" not in page
    assert 'id="walk-sum"' in (tmp_path / "html" / "book" / "index.html").read_text(encoding="utf-8")
