"""`evaluate` against transformers' `generate` at its best batch size, on the same model, type and pairs."""

import json
import time

import numpy as np
import pytest
import torch
from support import GRANITE, python

from numlib.arithmetic import TEMPLATES, evaluate, make_pairs
from numlib.models import load_model


def generated(model, pairs, batch_size):
    """One new token for each prompt. All have the same length, so `generate` pays for no padding."""
    prompts = [TEMPLATES["add"][0].format(a=a, b=b) for a, b in pairs]
    answers = []
    for start in range(0, len(prompts), batch_size):
        inputs = model.tokenizer(prompts[start : start + batch_size], return_tensors="pt").to(model.device)
        answers += model.tokenizer.batch_decode(
            model.network.generate(**inputs, max_new_tokens=1, do_sample=False)[:, -1:]
        )
    return answers


def rate(work, pairs):
    start = time.perf_counter()
    result = work(pairs)
    return len(pairs) / (time.perf_counter() - start), result


def test_packed_batches_against_generate():
    model, grid = load_model(GRANITE), make_pairs("add")
    scale = 1 if model.device.type == "cpu" else 16
    pairs = grid[200_000:][: 4096 * scale]
    generated(model, pairs[:32], 32)
    rates = {}
    for size in np.array([16, 32, 64, 128]) * scale:
        rates[size], _ = rate(lambda part, size=size: generated(model, part, size), pairs[: 128 * scale])
    best = max(rates, key=rates.get)
    short, _ = rate(lambda part: evaluate(model, "add", part), pairs[: 1024 * scale])
    ours, table = rate(lambda part: evaluate(model, "add", part), pairs)
    again, answers = rate(lambda part: generated(model, part, best), pairs[: 256 * scale])
    sampled, _ = rate(lambda part: evaluate(model, "add", part), make_pairs("add", 512))
    theirs = max(rates[best], again)
    print(
        f"\n{model}, {torch.get_num_threads()} threads; generate: "
        + ", ".join(f"{r:.0f}/s at {n}" for n, r in rates.items())
    )
    print(f"evaluate: {ours:.0f}/s on the grid, {ours / theirs:.1f} times generate's best of {theirs:.0f}/s")
    print(f"evaluate: {short:.0f}/s on a quarter of that, as the first call: {short / theirs:.1f} times")
    print(f"evaluate: {sampled:.0f}/s on a sample of 512, which shares less: {sampled / theirs:.1f} times")
    print(f"the same answer to {np.mean(table.reply[: len(answers)] == answers):.1%} of {len(answers)} pairs")
    assert ours >= 2.2 * theirs


_PEAKS = """
import json, re, sys
from numlib.arithmetic import evaluate, make_pairs
from numlib.models import load_model
model, peaks = load_model(sys.argv[1], device="cpu"), []
for n in (1024, 3072):
    evaluate(model, "add", make_pairs("add")[:n])
    peaks.append(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
print(json.dumps(peaks))
"""


def test_memory_does_not_grow_with_the_grid():
    small, large = json.loads(python("-c", _PEAKS, GRANITE).stdout)
    print(f"\npeak memory: {small / 1e9:.2f} GB for 1,024 pairs, {large / 1e9:.2f} GB for 3,072")
    assert large < 3e9 and large == pytest.approx(small, rel=0.1)
