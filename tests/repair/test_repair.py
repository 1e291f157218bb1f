"""The repair, on planted states, on a small network that was taught sums, and on real models."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from simulated_gpu import simulated
from support import DISTILGPT2, ROOT, hooks_of, save_checkpoint, tiny_model, tiny_network, tiny_tokenizer
from transformers import AutoModelForCausalLM

from numlib import NumlibError, NumlibWarning, load_embeddings
from numlib.analysis import attribute_tokens, compare_answers, scale_heads
from numlib.cli import main
from numlib.models import Prompts, ask, load_model, logits, score_tokens
from numlib.repair import fit_repair, load_repair
from numlib.repair._command import _evidence, as_text, split_pairs
from numlib.repair._digits import digit_scores, learn_digits, written_answers
from numlib.repair._own_answers import NumberTokens, Recorder, Step
from numlib.repair._read_out import mixed
from numlib.repair._whole import learn_whole
from numlib.storage import stored
from numlib.tasks import arithmetic_prompts, evaluate, make_pairs

SIDE = 30
GRID = np.indices((SIDE, SIDE)).reshape(2, -1).T + 1
SUMS = arithmetic_prompts("add", GRID)


def adder(kind="llama"):
    """A small network, trained on all the sums. Its last block does nothing, so the sum is in an inner state."""
    tokenizer = tiny_tokenizer()
    network = tiny_network(kind, num_hidden_layers=3, hidden_size=64, head_dim=16, initializer_range=0.05)
    last_block = network.model.layers[-1]
    for output in (last_block.self_attn.o_proj, last_block.mlp.down_proj):
        output.weight.requires_grad_(False).zero_()
    texts = [f"{text}{answer}</s>" for text, answer in zip(SUMS.texts, SUMS.expected, strict=True)]
    ids = torch.tensor(tokenizer(texts)["input_ids"])
    optimiser = torch.optim.AdamW(network.parameters(), 4e-3, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=1200)
    for _ in range(1200):
        batch = ids[torch.randint(len(ids), (64,))]
        scores = network(batch[:, :-1], logits_to_keep=2).logits
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores.flatten(0, 1), batch[:, -2:].flatten(), label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()
    return network.eval(), tokenizer


def planted(slips=0.03, n=3000, seed=0):
    """States that hold a value as waves, and a model that now and then says that value plus ten."""
    rng = np.random.default_rng(seed)
    truth, periods = rng.integers(0, 90, n), np.array([2, 5, 10, 20, 50, 100])
    waves = np.hstack([f(2 * np.pi * truth[:, None] / periods) for f in (np.cos, np.sin)])
    states = waves @ np.random.default_rng(0).standard_normal((12, 64)) + 0.3 * rng.standard_normal((n, 64))
    scores = np.full((n, 100), -12.0)
    scores[range(n), truth], scores[range(n), truth + 10] = 0, np.where(rng.random(n) < slips, 1, -5)
    return Step(np.arange(n), states.astype(np.float32), torch.tensor(scores).float().log_softmax(1).numpy()), truth


def learned(step):
    numbers = NumberTokens(np.arange(100), [str(value) for value in range(100)])
    (read_out,), repaired, findings = learn_whole(step, numbers, step.logits.argmax(1), step.prompts % 4)
    return read_out, repaired, findings


def revised(read_out, step):
    return mixed(torch.tensor(step.logits), read_out.read(torch.tensor(step.states))[0]).numpy()


def test_slips_are_mended_and_the_numbers_total_probability_is_kept():
    (read_out, _, found), (new, truth) = learned(planted()[0]), planted(seed=1)
    after = revised(read_out, new)
    assert (new.logits.argmax(1) != truth).sum() > 60 and (after.argmax(1) != truth).sum() <= 3
    assert 0.96 < found["agreement"] < 0.98
    np.testing.assert_allclose(np.exp(after).sum(1), 1, atol=1e-5)


def test_it_is_silent_on_strange_states_and_against_a_sure_model():
    read_out, (new, truth) = learned(planted()[0])[0], planted(1, seed=1)
    noise = np.random.default_rng(5).standard_normal((3000, 64)).astype(np.float32)
    assert read_out.read(torch.tensor(new.states))[1].float().mean() > 0.98
    assert not read_out.read(torch.tensor(new.states + noise))[1].any()
    new.logits[range(3000), truth] -= 4
    assert np.array_equal(revised(read_out, new), new.logits)


@pytest.mark.seconds
def test_the_steps_of_an_answer_in_digits_correct_each_others_carries():
    """Each digit comes from a rough reading, and so misses some carries. The state holds the finer readings too."""
    rng = np.random.default_rng(0)
    digits = NumberTokens(np.arange(10), list("0123456789"))
    truth = rng.integers(200, 900, 4000)
    readings = [truth + 6 * rng.standard_normal(4000), truth % 100 + 0.6 * rng.standard_normal(4000), truth % 10]
    angles = 2 * np.pi * np.column_stack(readings) / [1000, 100, 10]
    steps = []
    for index, place in enumerate((100, 10, 1)):
        waves = np.hstack([np.cos(angles[:, index:]), np.sin(angles[:, index:])])
        states = waves @ rng.standard_normal((waves.shape[1], 24)) + 0.02 * rng.standard_normal((4000, 24))
        distance = abs(((readings[index][:, None] + 0.5) / place - np.arange(10) - 0.5 + 5) % 10 - 5)
        scores = torch.tensor(-8 * distance).float().log_softmax(1).numpy()
        steps.append(Step(np.arange(4000), states.astype(np.float32), scores))
    said = written_answers(steps, digits, 4000)

    def again(rows, _):
        return [step.take(rows) for step in steps]

    _, repaired, _ = learn_digits(steps, digits, said, np.arange(4000) % 4, again)
    assert (said != truth).sum() > 200 and (repaired != truth).sum() < 0.5 * (said != truth).sum()


def test_a_digits_score_gathers_the_answers_that_go_on_with_it():
    scores = torch.full((2, 100), -30.0)
    scores[:, 71] = 0  # "it ends in 71"
    assert digit_scores(scores, ["4", "9"], 3).argmax(1).tolist() == [7, 7]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A network that adds, with a head whose rows have been disturbed."""
    network, tokenizer = adder()
    rows = network.lm_head.weight.data
    rows += 0.09 * torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
    return save_checkpoint(tmp_path_factory.mktemp("adder"), network, tokenizer)


@pytest.fixture(scope="module")
def lm(folder):
    return load_model(folder, device="cpu", dtype="float32")


@pytest.fixture(scope="module")
def fix(lm):
    repair = fit_repair(lm, SUMS)
    assert repair.active
    return repair


@pytest.mark.seconds
def test_the_prompts_expected_answers_play_no_part(lm, fix):
    for expected in ([None] * len(SUMS), ["Monday"] * len(SUMS), SUMS.expected[::-1]):
        other = fit_repair(lm, Prompts(SUMS.table[["a", "b"]], SUMS.template, expected))
        assert other.about == fix.about
        assert all(torch.equal(each, fix._tensors()[name]) for name, each in other._tensors().items())


@pytest.mark.seconds
def test_every_way_of_asking_gives_the_same_repaired_answers(lm, fix, folder):
    before, hooks = evaluate(lm, "add", GRID), hooks_of(lm)
    with lm.using(fix):
        after = evaluate(lm, "add", GRID)
        same = [ask(lm, SUMS).answer, map(int, lm.generate(SUMS, 1))]
        same.append(map(int, lm.tokenizer.batch_decode(logits(lm, SUMS).argmax(1, keepdim=True).tolist())))
        with lm.network.lm_head.register_forward_hook(lambda *_: None), lm.using(fix):
            same.append(evaluate(lm, "add", GRID).answer)
        with lm.intervene(lambda states, _: states, layer=1):
            same.append(evaluate(lm, "add", GRID).answer)
    network, inputs = AutoModelForCausalLM.from_pretrained(folder), lm.tokenizer(SUMS.texts, return_tensors="pt")
    with fix.applied(network):
        written = network.generate(inputs["input_ids"], max_new_tokens=2, do_sample=False)[:, -2]
        assert torch.equal(network(inputs["input_ids"], return_dict=False)[0][:, -1].argmax(1), written)
    same.append(map(int, lm.tokenizer.batch_decode(written[:, None].tolist())))
    assert (after.answer != before.answer).any() and all(list(each) == list(after.answer) for each in same)
    assert after.attrs["edits"][0].startswith("repair") and hooks_of(lm) == hooks
    assert evaluate(lm, "add", GRID).equals(before)


@pytest.mark.seconds
def test_it_is_off_outside_its_template_and_its_range_of_operands(lm, fix):
    larger = arithmetic_prompts("add", GRID[::9] + np.array([SIDE, 0]))
    reworded = arithmetic_prompts("add", GRID[::9], "The result of {a} plus {b} = ")
    after_text = [f"is {text}" for text in SUMS.texts[::9]]
    for prompts, is_on in ((larger, False), (reworded, False), (after_text, False), (SUMS[::9], True)):
        before = logits(lm, prompts)
        with lm.using(fix):
            assert torch.allclose(logits(lm, prompts), before, atol=1e-4) != is_on


@pytest.mark.seconds
def test_it_applies_to_perplexity_and_refuses_what_it_would_falsify(lm, fix, tmp_path):
    texts = [f"{text}{answer}." for text, answer in zip(SUMS.texts[::40], SUMS.expected[::40], strict=True)]
    before = score_tokens(lm, texts)
    with lm.using(fix):
        changed = (score_tokens(lm, texts).log_probability - before.log_probability).abs() > 1e-4
        for refused in (lambda: attribute_tokens(lm, SUMS[0]), lambda: lm.save(tmp_path), lambda: fit_repair(lm, SUMS)):
            with pytest.raises(NumlibError, match="repair"):
                refused()
    assert changed.any() and all(lm.decode([token]).isdigit() for token in before.token[changed])


@pytest.mark.seconds
def test_on_a_device_it_gives_the_same(lm, fix, folder):
    with lm.using(fix):
        expected = evaluate(lm, "add", GRID[::9])
    with simulated():
        there = load_model(folder, dtype="float32")
        with there.using(fit_repair(there, SUMS)):
            assert evaluate(there, "add", GRID[::9]).answer.equals(expected.answer)


@pytest.mark.seconds
def test_its_file_opens_on_its_own_weights_in_any_precision_and_on_no_others(lm, fix, folder, tmp_path):
    fix.save(tmp_path / "repair.safetensors")
    loaded = load_repair(tmp_path)
    assert loaded.about == fix.about and torch.equal(loaded._tensors()["down"], fix._tensors()["down"])
    for dtype in ("bfloat16", "float16"):
        with (small := load_model(folder, device="cpu", dtype=dtype)).using(loaded):
            assert evaluate(small, "add", GRID[::9]).correct.mean() > 0.5
    with scale_heads(lm, [(1, 0, 1.1)]), pytest.raises(NumlibError, match="other weights"), lm.using(loaded):
        pass
    with pytest.raises(NumlibError, match="other weights"), loaded.applied(tiny_network()):
        pass


@pytest.mark.seconds
def test_files_that_are_no_repair(fix, folder, tmp_path):
    fix.save(path := tmp_path / "fix.safetensors")
    with safe_open(path, "pt") as opened:
        described = json.loads(opened.metadata()["numlib_repair"])
    save_file({}, tmp_path / "newer", {"numlib_repair": json.dumps(described | {"format_version": 3})})
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-100])
    problems = {
        "newer": "newer numlib",
        "cut": "Cannot read",
        "missing": "Cannot read",
        folder / "model.safetensors": "not a",
    }
    for name, message in problems.items():
        with pytest.raises(NumlibError, match=message):
            load_repair(tmp_path / name)
    with pytest.raises(NumlibError, match="not overwritten"):
        fix.save(folder / "model.safetensors")


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_version(version):
    loaded, (new, truth) = load_repair(ROOT / "tests" / "formats" / f"repair-{version}.safetensors"), planted(seed=1)
    (read_out,) = loaded._read_outs
    assert (revised(read_out, new).argmax(1) != truth).sum() <= 3 and loaded.evidence.fixed.tolist() == [5]
    assert version == 1 or (loaded._domain.holds([500, 7, 501]) and not loaded._domain.holds([500, 70, 501]))


@pytest.mark.seconds
def test_a_repair_of_version_1_acts_only_once_it_has_its_prompts(lm, fix, tmp_path):
    fix.save(tmp_path / "new.safetensors")
    with safe_open(tmp_path / "new.safetensors", "pt") as opened:
        about = json.loads(opened.metadata()["numlib_repair"])["about"]
    del about["kind"]
    described = {"format_version": 1, "about": about, "evidence": None}
    save_file(fix._tensors(), tmp_path / "old.safetensors", {"numlib_repair": json.dumps(described)})
    load_repair(tmp_path / "old.safetensors").save(tmp_path / "again.safetensors")

    with lm.using(fix):
        expected = logits(lm, SUMS[::9])
    for name in ("old", "again"):
        repair = load_repair(tmp_path / f"{name}.safetensors")
        with pytest.raises(NumlibError, match="with_prompts"), lm.using(repair):
            pass
        repair.with_prompts(lm, SUMS).save(tmp_path / "told.safetensors")
        told = load_repair(tmp_path / "told.safetensors")
        assert told._domain == fix._domain
        with lm.using(told):
            assert torch.equal(logits(lm, SUMS[::9]), expected)
    with pytest.raises(NumlibError, match="No wording has 20"):
        repair.with_prompts(lm, SUMS[:5])
    with pytest.raises(NumlibError, match="records its prompts already"):
        fix.with_prompts(lm, SUMS)


@pytest.mark.seconds
@pytest.mark.parametrize("zeroed", [slice(-5000, None), slice(-20_000, -15_000), slice(-30_000, None)])
def test_a_file_that_was_partly_zeroed_is_refused_with_a_checksum_or_without(fix, tmp_path, zeroed):
    fix.save(tmp_path / "new.safetensors")
    for sound in (tmp_path / "new.safetensors", ROOT / "tests" / "formats" / "repair-1.safetensors"):
        content = bytearray(sound.read_bytes())
        content[zeroed] = bytes(len(content[zeroed]))
        (tmp_path / "repair.safetensors").write_bytes(content)
        with pytest.raises(NumlibError, match="damaged"):
            load_repair(tmp_path)


@pytest.mark.seconds
def test_the_command_saves_a_repair_with_its_evidence_and_resumes(folder, fix, tmp_path, capsys, monkeypatch):
    pd.DataFrame(GRID, columns=["A", "B"]).to_csv(tmp_path / "pairs.csv", sep=";", index=False)
    command = ["repair", str(folder), "--pairs", str(tmp_path / "pairs.csv"), "--out", str(tmp_path / "out")]
    with warnings.catch_warnings(action="ignore", category=NumlibWarning):  # the tiny tokenizer lacks words
        assert main(command) == 0
    said, evidence = capsys.readouterr().out, load_repair(tmp_path / "out").evidence
    repaired, reordered, against_reordering = evidence.itertuples()
    assert (against_reordering.before, against_reordering.after) == (reordered.after, repaired.after)
    assert "You may not need it" not in said  # its slips do not depend on the order
    assert f"new pairs: {evidence.before[0]:.0f} errors in {evidence.n[0]}" in said and evidence.n[0] >= 300
    for name in ("fit_or_decline", "evaluate"):
        monkeypatch.setattr(f"numlib.repair._command.{name}", None)
    assert main(command) == 0 and capsys.readouterr().out == said and not (tmp_path / "out" / "earlier").exists()
    monkeypatch.undo()
    first = (tmp_path / "out" / "repair.safetensors").read_bytes()
    with pytest.warns(NumlibWarning, match="earlier"):
        assert main([*command, "--test", "290"]) == 0
    assert (tmp_path / "out" / "earlier" / "1" / "repair.safetensors").read_bytes() == first
    (tmp_path / "out" / "evidence.parquet").write_text("mine")
    assert main(command) == 1 and "evidence.parquet has changed" in capsys.readouterr().err


@pytest.mark.seconds
def test_the_command_saves_nothing_without_a_gain_on_true_answers(folder, tmp_path, capsys):
    pd.DataFrame(GRID, columns=["a", "b"]).to_csv(tmp_path / "pairs.csv", index=False)
    command = [
        "repair",
        str(folder),
        "--pairs",
        str(tmp_path / "pairs.csv"),
        "--test",
        "4",
        "--out",
        str(tmp_path / "out"),
    ]
    assert main(command) == 1 and "is not saved" in capsys.readouterr().err
    assert not list((tmp_path / "out").glob("*.safetensors"))


@pytest.mark.seconds
@pytest.mark.parametrize(
    ("slips", "mended", "advised"),
    [
        ("a < b", "a > 3", "larger"),
        ("a > b", "a > 3", "smaller"),
        ("a < b or a > 20", "a > 0", None),  # reordering helps, and the repair helps more
        ("a + b > 40", "a > 30", None),  # neither helps
    ],
)
def test_the_command_says_when_reordering_would_do_as_well(slips, mended, advised, lm, fix, monkeypatch):
    def planted_answers(model, task, pairs, **settings):
        table = pd.DataFrame(pairs, columns=["a", "b"])
        return table.assign(correct=~table.eval(slips) | (table.eval(mended) & bool(model.edits)))

    monkeypatch.setattr("numlib.repair._command.evaluate", planted_answers)
    said = as_text(_evidence(lm, fix, "add", GRID, None, False, 0))
    advice = re.search("not clearly better than writing the (.*) operand first", said)
    assert (advice and advice[1]) == advised
    assert "operand" not in as_text(_evidence(lm, fix, "sub", GRID, None, False, 0))


def test_twins_fall_on_one_side():
    fitting, held = (set(map(frozenset, each.tolist())) for each in split_pairs(GRID, 400, 10**6, 0))
    assert not fitting & held and len(fitting | held) == SIDE * (SIDE + 1) // 2


def test_each_digit_of_an_answer_is_a_row():
    model = tiny_model(tokenizer=tiny_tokenizer(range(10), digits=1), vocab_size=37)
    prompts = arithmetic_prompts("add", GRID[:200])
    digits = NumberTokens.of(model)
    steps = Recorder(model, model.encode(prompts.texts), digits, [1]).record(range(200))
    said, replies = written_answers(steps, digits, 200), model.generate(prompts, 3)
    assert (said >= 0).sum() > 5
    assert said.tolist() == [int(re.match("[0-9]*", reply)[0] or -1) for reply in replies]


@pytest.mark.seconds
@pytest.mark.filterwarnings("ignore:.*joins a space")
def test_a_model_that_guesses_is_told_so_and_left_alone(tmp_path, capsys):
    model, prompts = load_model(DISTILGPT2), arithmetic_prompts("add", 250)
    with pytest.warns(NumlibWarning, match="cannot help"):
        repair = fit_repair(model, prompts)
    before = ask(model, prompts[:20])
    with model.using(repair):
        assert not repair.active and ask(model, prompts[:20]).equals(before)
    assert main(["repair", DISTILGPT2, "--fit", "250", "--out", str(tmp_path)]) == 1
    assert "cannot help" in capsys.readouterr().err and not list(tmp_path.glob("*.safetensors"))
    with pytest.raises(NumlibError, match="1 different prompts"):
        fit_repair(model, ["2 + 2 ="] * 500)


@pytest.mark.seconds
def test_a_saved_edit_is_recorded(lm, tmp_path):
    with lm.using(load_embeddings(lm).shuffled()), scale_heads(lm, [(1, 2, 0)]):
        lm.save(tmp_path / "edited")
    rows, head = evaluate(load_model(tmp_path / "edited"), "add", GRID[:2]).attrs["edits"]
    assert "input, edited in" in rows and head.startswith("head-1.2×0")
    assert not hasattr(lm.network.config, "numlib_edits")


@pytest.mark.slow
def test_granite_loses_errors_that_it_was_never_told_of(granite):
    repair = fit_repair(granite, arithmetic_prompts("add", make_pairs("add", 2000, split="development")).texts)
    grid = stored("answers-add", granite.source).merge(
        pd.DataFrame(make_pairs("add", split="test"), columns=["a", "b"])
    )
    pairs = grid[grid.probability < 0.8].sample(300, random_state=0)[["a", "b"]]
    before, other = evaluate(granite, "add", pairs), evaluate(granite, "sub", 100)
    with granite.using(repair):
        assert compare_answers(before, evaluate(granite, "add", pairs)).low > 0.3
        assert evaluate(granite, "sub", 100).equals(other)
