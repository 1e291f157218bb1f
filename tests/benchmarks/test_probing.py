"""The spectral and kernel probes' times, the command's time, and time and memory at 10,000 values."""

import json
import shutil
import statistics
import subprocess
from functools import partial

import numpy as np
import pytest
from support import GPT2, GRANITE, ROOT, SMOLLM3, python, timed

from numlib import load_embeddings
from numlib.probes import KernelProbe, SpectralProbe, cross_validate
from numlib.probes._validation import assign_folds


def seconds(work, repeats=3):
    return statistics.median(timed(work) for _ in range(repeats))


@pytest.mark.parametrize("model", [GRANITE, SMOLLM3, GPT2])
def test_twenty_spectral_folds(model):
    emb = load_embeddings(model)
    x, y, fold = emb.vectors, emb.values, assign_folds(emb.values, 20, 0)
    updated = seconds(lambda: cross_validate(SpectralProbe(), x, y))
    refitted = seconds(
        lambda: [SpectralProbe().fit(x[fold != i], y[fold != i]).predict(x[fold == i]) for i in range(20)], 1
    )
    print(f"\n{model}: 20 spectral folds in {updated:.2f} s, {refitted / updated:.1f} times as fast as refitting")
    assert updated <= 2


@pytest.mark.parametrize("model", [GRANITE, SMOLLM3, GPT2])
def test_twenty_kernel_folds(model):
    emb = load_embeddings(model)
    kernel, spectral = (
        seconds(partial(cross_validate, probe, emb.vectors, emb.values, run_length=50))
        for probe in (KernelProbe(), SpectralProbe())
    )
    print(f"\n{model}: 20 kernel folds in {kernel:.1f} s, {kernel / spectral:.0f} times the spectral probe's")
    assert kernel <= 60


@pytest.mark.parametrize("model", [GRANITE, SMOLLM3])
def test_the_probe_command(model, tmp_path):
    """Beside the command of the first release, each with its own warm cache."""
    subprocess.run(["git", "archive", "-o", tmp_path / "first.zip", "e851f1e"], cwd=ROOT, check=True)
    shutil.unpack_archive(tmp_path / "first.zip", tmp_path / "first")

    def run(code):
        python(
            "-m", "numlib", "probe", model, cwd=code, PYTHONPATH=code, NUMLIB_CACHE=tmp_path / f"{code.name}.cache"
        ).check_returncode()

    runs = [[timed(partial(run, code)) for code in (ROOT, tmp_path / "first")] for _ in range(6)]
    now, first = np.median(runs[1:], axis=0)
    print(f"\nnumlib probe {model}: {now:.1f} s, which is {now / first:.0%} of the first release's {first:.1f} s")
    assert now <= first / 2


_LARGE = """
import json, re, sys, time
from numlib import plant_embeddings, probes
from numlib.probes import cross_validate
emb = plant_embeddings((10, 100, 1000, 10_000), noise=0.05, width=1024, values=range(10_000))
start = time.perf_counter()
accuracy = cross_validate(getattr(probes, sys.argv[1])(), emb.vectors, emb.values, max_folds=int(sys.argv[2])).accuracy
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([time.perf_counter() - start, peak, accuracy]))
"""


@pytest.mark.parametrize(("probe", "folds"), [("SpectralProbe", 20), ("KernelProbe", 1)])
def test_ten_thousand_values(probe, folds):
    took, peak, accuracy = json.loads(python("-c", _LARGE, probe, folds).stdout)
    print(f"\n10,000 values of 1,024 dimensions, {probe} on {folds}: {took:.0f} s, {peak / 1e9:.1f} GB, {accuracy:.1%}")
    assert accuracy > (0.99 if probe == "SpectralProbe" else 0.9) and peak < 4e9
