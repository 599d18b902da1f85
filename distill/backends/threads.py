"""Hold torch and the linear algebra libraries to a number of threads, for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """A library that is set to fewer is left alone, and the others get their own number back."""
    with ExitStack() as stack:
        if (own := torch.get_num_threads()) > count:
            torch.set_num_threads(count)
            stack.callback(torch.set_num_threads, own)
        pools = ThreadpoolController()
        over = [pool["filepath"] for pool in pools.info() if (pool["num_threads"] or 0) > count]
        stack.enter_context(pools.select(filepath=over).limit(limits=count))
        yield
