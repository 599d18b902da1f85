"""Hold torch and the linear algebra libraries to a number of threads, for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """At most `count` for torch alone, which then gets its own number back."""
    own = torch.get_num_threads()
    torch.set_num_threads(min(own, count))
    try:
        yield
    finally:
        torch.set_num_threads(own)


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """A library that is set to fewer is left alone, and the others get their own number back."""
    with torch_threads(count):
        pools = ThreadpoolController()
        over = [pool["filepath"] for pool in pools.info() if (pool["num_threads"] or 0) > count]
        with pools.select(filepath=over).limit(limits=count):
            yield
