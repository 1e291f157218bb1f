"""The spectral probe's shortcuts against the method written out in full, and its targets on real models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from support import GPT2, GRANITE, SMOLLM3

from numlib import load_embeddings, plant_embeddings
from numlib.probes import SpectralProbe, cross_validate, scan_layers
from numlib.probes._probe import Probe
from numlib.probes._ridge import fold_penalties, ridge_penalty
from numlib.probes._validation import assign_folds, held_out


def sample(width, repeats, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(rng.choice(100, 40, replace=False), rng.integers(1, repeats + 1, 40)))
    clean = plant_embeddings((10, 100), 0, width=width, values=range(100)).vectors
    return clean[y] + 0.3 * rng.standard_normal((len(y), width)), y


@pytest.mark.parametrize(("width", "repeats"), [(6, 1), (200, 1), (6, 12), (200, 3)])
def test_scores_equal_the_method_written_out(width, repeats):
    x, y = sample(width, repeats, seed=0)
    angles = 2 * np.pi * np.outer(np.arange(100), np.arange(1, 51)) / 100
    waves = np.hstack([np.cos(angles), np.sin(angles)[:, :-1]])
    waves -= waves[y].mean(axis=0)
    ridge, held_out = Ridge(ridge_penalty(x, 0.3)), np.empty((len(y), 99))
    for value in set(y):
        held_out[y == value] = ridge.fit(x[y != value], waves[y[y != value]]).predict(x[y == value])
    gain = (held_out * waves[y]).sum(axis=0) / (waves[y] ** 2).sum(axis=0)
    noise = ((held_out - gain * waves[y]) ** 2).mean(axis=0)
    readings = ridge.fit(x, waves[y]).predict(x[:5] + 0.1)
    expected = -0.5 * ((readings[:, None] - gain.clip(0) * waves) ** 2 / noise).sum(axis=2)
    scores = SpectralProbe().fit(x, y).decision_function(x[:5] + 0.1)
    np.testing.assert_allclose(scores - scores[:, :1], expected - expected[:, :1], atol=1e-7)


@given(st.sampled_from([6, 30, 200]), st.integers(1, 4), st.integers(2, 8), st.integers(0, 1000))
def test_block_updates_equal_refitting_each_fold(width, repeats, folds, seed):
    x, y = sample(width, repeats, seed)
    tests = [assign_folds(y, folds, seed) == index for index in range(folds)]
    probe = SpectralProbe(candidates=range(100))
    for fast, refit in zip(
        probe._held_out_scores(x, y, tests), Probe._held_out_scores(probe, x, y, tests), strict=True
    ):
        np.testing.assert_allclose(fast, refit, atol=1e-6)


def test_held_out_labels_cannot_reach_their_scores():
    x, y = sample(200, 1, seed=1)
    test, probe = np.arange(40) < 8, SpectralProbe(candidates=range(100))
    (honest,) = probe._held_out_scores(x, y, [test])
    (relabelled,) = probe._held_out_scores(x, np.where(test, (y + 37) % 100, y), [test])
    np.testing.assert_allclose(honest, relabelled, atol=1e-7)


def test_the_decodable_spectrum_is_the_planted_one():
    emb = plant_embeddings((4, 25), trend=0)
    table = SpectralProbe().fit(emb.vectors, emb.values).decodable_spectrum()
    assert table.query("signal_to_noise > 0.1").frequency.tolist() == [0.04, 0.25]


def test_negative_values():
    emb = plant_embeddings((10, 60, 300), 0.05, values=range(-150, 150))
    assert cross_validate(SpectralProbe(), emb.vectors, emb.values).accuracy == 1


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (GRANITE, 0.995),
        pytest.param(SMOLLM3, 0.995, marks=pytest.mark.download),
        pytest.param(GPT2, 0.99, marks=pytest.mark.download),
    ],
)
def test_real_models_are_read_and_their_controls_are_not(model, target):
    emb = load_embeddings(model)
    assert cross_validate(SpectralProbe(), emb.vectors, emb.values).accuracy >= target
    for control in ("permuted", "gaussian"):
        assert cross_validate(SpectralProbe(), emb.vectors, emb.values, control=control).accuracy <= 0.005


def test_standardising_is_scaling_the_rows_first_and_float32_changes_little():
    x, y = sample(20, 12, seed=0)
    x *= np.logspace(-1, 1, 20)
    theirs = SpectralProbe().fit(x / x.std(axis=0), y).decision_function(x / x.std(axis=0))
    for dtype, tolerance in ((np.float64, 1e-7), (np.float32, 1e-2)):
        ours = SpectralProbe(standardise=True).fit(x.astype(dtype), y).decision_function(x)
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


def test_a_fit_to_renamed_values_reads_nothing():
    y, rename = np.arange(800) % 200, np.random.default_rng(0).permutation(200)
    clean = plant_embeddings((10, 40, 200), 0, values=range(200)).vectors[y]
    x, test = clean + 0.1 * np.random.default_rng(0).standard_normal(clean.shape), held_out(y, 0)
    probe = SpectralProbe().fit(x[~test], y[~test])
    control = SpectralProbe().fit(x[~test], rename[y[~test]])
    assert probe.score(x[test], y[test]) > 0.95 > 0.05 > control.score(x[test], rename[y[test]])
    assert probe.loo_probability_ > 0.9 > 0.05 > control.loo_probability_


def test_calibrating_on_a_sample_of_uneven_rows_predicts_alike(monkeypatch):
    y = np.random.default_rng(0).binomial(99, 0.5, 3000)
    x = plant_embeddings((10, 100), 0, values=range(100)).vectors[y] + 0.2 * np.random.default_rng(1).standard_normal(
        (3000, 64)
    )
    sampled = SpectralProbe().fit(x, y).score(x, y)
    monkeypatch.setattr("numlib.probes._spectral._CALIBRATING_ROWS", 3000)
    assert 0.5 < SpectralProbe().fit(x, y).score(x, y) == pytest.approx(sampled, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.005, 0.02])
@pytest.mark.parametrize(
    "planted",
    [
        {},
        {"width": 9},
        {"periods": (10, 100, 1000), "trend": 0},
        {"periods": (7, 11, 13), "trend": 0},
        {"periods": (7, 12)},
        {"periods": (37.3, 5.1), "trend": 0.5},
        {"periods": (10, 100, 2000), "trend": 0},
        {"values": range(-150, 170), "width": 500},
        {"values": range(10**6, 10**6 + 400)},
        {"values": range(60), "periods": (7,)},
    ],
    ids=str,
)
def test_a_clean_helix_is_read(planted, noise):
    rows = plant_embeddings(noise=noise, **planted)
    assert cross_validate(SpectralProbe(), rows.vectors, rows.values, max_folds=2).accuracy >= 0.95


def test_a_clean_helix_is_read_with_runs_held_out_and_from_states_and_its_control_is_not():
    rows = plant_embeddings(noise=0.005)
    assert cross_validate(SpectralProbe(), rows.vectors, rows.values, run_length=50, max_folds=3).accuracy == 1
    rng = np.random.default_rng(0)
    sums = rng.integers(200, size=(2, 2500)).sum(axis=0)
    states = rows.vectors[sums] + 0.005 * rng.standard_normal((2500, 64), dtype=np.float32)
    scan = scan_layers(states[None], sums).iloc[0]
    assert scan.accuracy > 0.99 and scan.control < 0.02


def test_with_targets_off_the_grid_the_shortcuts_hold_and_scores_stay_affine():
    rows = plant_embeddings((7, 30), 0.01, values=range(200))
    x, y = rows.vectors.astype(np.float64), rows.values
    test, probe = held_out(y, 0), SpectralProbe(candidates=range(200))
    (fast,) = probe._held_out_scores(x, y, [test])
    (relabelled,) = probe._held_out_scores(x, np.where(test, (y + 37) % 200, y), [test])
    refitted = probe.fit(x[~test], y[~test]).decision_function(x[test])
    assert probe.score(x[test], y[test]) == 1
    np.testing.assert_allclose(fast, refitted, atol=1e-6 * np.ptp(refitted))
    np.testing.assert_allclose(fast, relabelled, atol=1e-6 * np.ptp(refitted))
    first, second, between = probe.decision_function([x[3], x[90], 0.3 * x[3] + 0.7 * x[90]])
    np.testing.assert_allclose(between, 0.3 * first + 0.7 * second, atol=1e-6)


@given(
    seed=st.integers(0, 1000),
    offset=st.sampled_from([0, 1e4]),
    first_fold=st.sampled_from([1, 1e3, 1e9]),
    other_folds=st.sampled_from([0, 1e-3, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_each_folds_penalty_is_that_of_its_training_rows_alone(seed, offset, first_fold, other_folds, dtype):
    folds = np.arange(40) % 4
    scales = np.where(folds == 0, first_fold, other_folds)
    x = (offset + scales[:, None] * np.random.default_rng(seed).standard_normal((40, 6))).astype(dtype)
    tests = [folds == fold for fold in range(4)]
    assert list(fold_penalties(x, tests, 0.1)) == [ridge_penalty(x[~test], 0.1) for test in tests]
