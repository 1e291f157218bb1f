"""The vectorised encoder on a million integers, beside one Adele at a time."""

import time

import numpy as np

from numlib.aoe import Adele, AdelicEncoder

PRIMES = (2, 3, 5, 7, 11, 13, 17, 19)


def test_a_million_integers():
    values = np.random.default_rng(0).integers(-(10**12), 10**12, 10**6)
    start = time.perf_counter()
    AdelicEncoder(PRIMES, 8).fit_transform(values)
    middle = time.perf_counter()
    for adele in (Adele(value, PRIMES, 8) for value in values[:2000]):
        list(map(adele.expansion, PRIMES))
    ratio = (time.perf_counter() - middle) / 2000 / ((middle - start) / 10**6)
    print(f"\na million integers, 8 primes, 8 digits: {middle - start:.2f} s, {ratio:.0f} times as fast as one by one")
    assert middle - start <= 2
