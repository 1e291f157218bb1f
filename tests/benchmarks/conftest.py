"""Benchmarks print their figures and fail on a missed target. Run them on a quiet machine: `make bench`."""

import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture
def one_thread():
    """With one thread, CPU seconds measure the work itself, whatever the other cores are doing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
    torch.set_num_threads(threads)
