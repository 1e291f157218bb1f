import dataclasses
import struct
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch

from numlib import NumlibError, NumlibWarning
from numlib.acd import Task
from numlib.aoe import (
    ENCODERS,
    MuonTrainer,
    NumberCode,
    Recipe,
    _training,
    baselines,
    compare_encoders,
    over_seeds,
    train,
    tune,
    tuned_recipe,
)
from numlib.aoe._arrays import vocabulary
from numlib.aoe._codes import decimal_circles, float_bits
from numlib.aoe._muon import MOMENTUM, Muon
from numlib.aoe._network import positions, sinusoids

pytestmark = pytest.mark.usefixtures("own_cache")
DIGITS = [Fraction(value) for value in range(10)]


def task(rows=400, seed=0):
    """Is the first of three digits at least 5?"""
    x = np.random.default_rng(seed).integers(0, 10, (rows + 100, 3)).astype(np.int8)
    y = (x[:, 0] >= 5).astype(np.int64)
    return Task("first", 3, "planted", 2, x[:rows], y[:rows], x[rows:], y[rows:])


def quick(encoder="AOE", **changes):
    return Recipe(
        encoder, **{"width": 32, "epochs": 3, "batch_tokens": 120, "learning_rate": 0.01, "scale": 1} | changes
    )


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(quick("AOE", epochs=8), id="AOE"),
        *(pytest.param(quick(name, epochs=8), id=name, marks=pytest.mark.seconds) for name in ENCODERS[1:]),
        pytest.param(quick(per_cell=True, primes=(2,), digits=2, epochs=8), id="cells", marks=pytest.mark.seconds),
    ],
)
def test_every_encoder_learns_an_easy_task(recipe):
    model = train(task(), recipe)
    assert (model.predict(task().x_test) == task().y_test).mean() > 0.85 > task().majority_rate
    assert len(model.history) == 5 and model.tokens == recipe.epochs * 360 * 3


@pytest.mark.parametrize("changes", [{"skip_zeros": True}, {"skip_zeros": True, "per_cell": True, "primes": (2,)}])
@pytest.mark.seconds
def test_without_its_zeros_a_row_is_judged_alike_in_any_batch(changes):
    model = train(task(), quick(epochs=24, digits=2, **changes))
    rows = np.array([[7, 0, 0], [0, 0, 0], [0, 7, 0], [9, 1, 2]])
    alone = torch.cat([model._logits(row[None]) for row in rows])
    torch.testing.assert_close(model._logits(rows), alone, atol=0.1, rtol=0.02)  # as far as bfloat16 allows
    assert model.predict(rows[[0, 2, 3]]).tolist() == [1, 0, 1]


@pytest.mark.seconds
def test_token_dropout_acts_in_training_alone_and_is_seeded():
    plain, first, second = (train(task(), quick(epochs=6, token_dropout=share)) for share in (0, 0.6, 0.6))
    assert first.history.equals(second.history)
    assert (
        first.history.loss.iloc[-1] > 0.3 > plain.history.loss.iloc[-1]
    )  # the first digit is hidden two times in three
    assert torch.allclose(first._logits(task().x_test), first._logits(task().x_test[::-1]).flip(0), atol=0.1)
    with pytest.raises(NumlibError, match="token_dropout"):
        Recipe(token_dropout=1)


def test_labels_without_a_pattern_are_not_learned():
    noise = np.random.default_rng(1).integers(0, 2, 500)
    table = compare_encoders(dataclasses.replace(task(), y_train=noise[:400], y_test=noise[400:]), {"x": quick()})
    assert table.low[0] < 0.5 < table.high[0]


def test_the_encoders_networks_are_equal_in_size():
    encoders = [each for each in ENCODERS if each != "digits"]  # which has rows for 40 places, most never met
    sizes = [_training.Classifier(Recipe(each), task(), DIGITS, 0, "cpu").parameters for each in encoders]
    assert max(sizes) < 1.005 * min(sizes)
    assert _training.Classifier(Recipe(digits=30), task(), DIGITS, 0, "cpu").parameters == sizes[0]


def test_only_the_learned_table_is_trained():
    learned, frozen = (train(task(), quick(each, epochs=1)) for each in ("learned", "random"))
    assert torch.equal(learned._encode(DIGITS).vectors, frozen._encode(DIGITS).vectors)
    assert learned._network.code.table.abs().min() > 0 and frozen._network.code.table is None


def test_bit_tokens_have_the_bits_of_a_number_and_of_its_reciprocal():
    rows = float_bits([Fraction(-59, 10), Fraction(0)])
    for row, doubles in zip(rows, [(-5.9, 1 / -5.9), (0.0, float("inf"))], strict=True):
        assert np.packbits(row > 0).tobytes() == struct.pack(">dd", *doubles)
    two, half = NumberCode("BitTokens", 128, [2, 0.5])([2, 0.5])
    assert two.any() and torch.equal(two[:64], half[64:])


def test_fone_and_xval_are_as_published():
    circles = decimal_circles([Fraction(10**30 + 417, 100)], 1, 2)[0].reshape(-1, 2)
    np.testing.assert_allclose(np.arctan2(circles[:, 1], circles[:, 0]) / (2 * np.pi) % 1, [0.7, 0.17, 0.417])
    one, two, large = NumberCode("xVal", 1, DIGITS)([1, 2, 101]).flatten().tolist()
    assert large - one == pytest.approx(100 * (two - one), rel=1e-5)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_network_has_the_vectors_of_a_number_code(encoder):
    values = [Fraction(value, 4) for value in range(-40, 40)]
    vectors = _training.Classifier(Recipe(encoder, scale=2), task(), values, 0, "cpu")._encode(values).vectors
    assert len(vectors.round(decimals=4).unique(dim=0)) == len(values) + 1  # the last is the blank
    assert vectors[:-1].square().mean().sqrt().item() == pytest.approx(2, rel=1e-4)
    code = NumberCode(encoder, 64, values, scale=2)
    expected = vectors[7] * code.direction if encoder == "xVal" else vectors[7]
    if encoder == "digits":
        expected = expected @ code.digit_rows
    torch.testing.assert_close(code(values[7]), expected)


def test_training_names_two_numbers_that_its_code_confuses():
    with pytest.warns(NumlibWarning, match="AOE .* one vector, such as 0 and 2"):
        train(task(), quick(real_row=False, primes=(2,), digits=1, max_tokens=1))


def test_the_vocabulary_gives_the_numbers_back():
    x = np.array([[-2, 127], [0, -128]], dtype=np.int8)
    for table in (x, x.astype(object), x.astype(float)):
        ids, values = vocabulary(table)
        assert (np.array(values)[ids] == x).all()
    ids, values = vocabulary(np.array([[0.1, Fraction(0.1), "0.1", None]], dtype=object))
    assert ids.tolist() == [[0, 1, 0, -1]] and values == [Fraction(1, 10), Fraction(0.1)]


def test_the_grid_code_is_a_constant_unless_cells_are_tokens():
    raw = partial(Recipe, centre_positions=False)
    added = positions(raw(), 4) - positions(raw(grid_code=False), 4)
    assert added.abs().max() > 1 and added.std(dim=0).max() < 1e-6
    torch.testing.assert_close(positions(Recipe(), 4), positions(Recipe("learned"), 4))
    cells, waves = positions(raw(per_cell=True), 4).reshape(4, 5, 5, 64), sinusoids(5, 64)
    torch.testing.assert_close(cells[3, 1, 4], waves[3] + waves[1] + waves[4])


def test_muon_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    ours, theirs = ([torch.ones(shape) for shape in ((8, 24), (24, 8), (8, 24))] for _ in range(2))
    optimisers = (
        Muon(ours, 0.1, 0.5, torch.float32),
        torch.optim.Muon(theirs, 0.1, 0.5, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(one.shape)
        for each in optimisers:
            each.step()
    torch.testing.assert_close(ours, theirs, atol=0.004, rtol=0)  # theirs is rounded to bfloat16
    assert ours[0].std() > 0.03


def test_the_trainer_follows_its_schedule_and_stops_when_it_diverges():
    network = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    trainer = MuonTrainer(network, network[0], 0.1, 0, schedule=lambda done: done)
    for moves in (False, True):
        before = [weight.clone() for weight in network.parameters()]
        trainer.step(network(torch.eye(4)).square().mean())
        assert [not torch.equal(*pair) for pair in zip(before, network.parameters(), strict=True)] == [moves] * 4
    with pytest.raises(NumlibError, match="diverged at step 3"):
        trainer.step(network(torch.eye(4)).sum() * torch.nan)


@pytest.mark.seconds
def test_a_killed_run_resumes_to_the_same_weights(monkeypatch, own_cache):
    whole, real, steps = train(task(), quick("learned", epochs=2)), torch.nn.utils.clip_grad_norm_, []

    def counted(*args, **options):
        steps.append(None)
        if len(steps) == 12:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(_training, "_SAVE_EVERY", 0)
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", counted)
    with pytest.raises(KeyboardInterrupt):
        train(task(), quick("learned", epochs=2))
    assert len(train(task(seed=1), quick("learned", max_tokens=120)).history) == 1  # other data starts afresh
    resumed = train(task(), quick("learned", epochs=2))
    assert len(steps) == 18 + 2 and resumed.history.equals(whole.history)
    torch.testing.assert_close(resumed._network.state_dict(), whole._network.state_dict(), rtol=0, atol=0)
    assert not list(own_cache.rglob("*.pt"))


def test_tuning_never_sees_the_test_rows():
    blind = dataclasses.replace(task(), x_test=None, y_test=None)
    search = tune([blind], quick(epochs=1), trials=3)
    assert sorted(search.trial) == [0, 1, 2] and search.error.is_monotonic_increasing
    assert search.set_index("trial").learning_rate[0] == 0.01
    assert tuned_recipe("AOE", search, epochs=7) == Recipe(
        **search.iloc[0][["learning_rate", "weight_decay", "scale"]], epochs=7
    )


def test_the_baselines_and_the_balanced_accuracy():
    rare = dataclasses.replace(task(), y_train=(task().x_train[:, 1] == 3) * 1, y_test=(task().x_test[:, 1] == 3) * 1)
    table = baselines(rare).set_index("method")
    assert table.accuracy["majority"] == rare.majority_rate > 0.8
    assert table.balanced.to_dict() == {"majority": 0.5, "logistic": 1, "MLP": 1}


def test_seeds_that_disagree_widen_the_interval():
    runs = compare_encoders(task(), {"x": quick(max_tokens=120)}, seeds=range(3), test_rows=50)
    assert runs.seed.tolist() == [0, 1, 2] and set(runs.test_rows) == {50}
    calm, wild = (
        over_seeds(runs.assign(accuracy=each, low=0.55, high=0.65)).iloc[0] for each in (0.6, [0.5, 0.6, 0.7])
    )
    assert (calm.low, calm.high) == pytest.approx((0.55, 0.65)) and wild.high == pytest.approx(
        0.6 + 4.303 * 0.1 / 3**0.5, abs=1e-3
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Recipe("aoe"), "Choose from AOE"),
        (lambda: Recipe(primes=(2, 9)), "9 is not a prime"),
        (lambda: Recipe("FoNE", per_cell=True), "Only AOE"),
        (lambda: Recipe(epochs=0), "epochs"),
        (lambda: Recipe(width=30), "multiple of 8"),
        (lambda: train(task(), Recipe(per_cell=True, digits=100)), "leave per_cell out"),
        (lambda: train(task(), device="tpu"), "no device"),
        (lambda: train(task(), quick(max_tokens=1)).predict([[1, 2]]), "3 numbers"),
        (lambda: train(task(), quick(max_tokens=1)).predict([[1, 2, "1/2"]]), "fraction_digits"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(NumlibError, match=message):
        call()
