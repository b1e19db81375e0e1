"""Splitting audio into blocks of random sizes."""

from itertools import cycle

from hypothesis import strategies

block_sizes = strategies.lists(strategies.integers(0, 9000), min_size=1, max_size=6).filter(lambda s: sum(s) > 500)


def split_blocks(samples, sizes):
    """Yield consecutive blocks of `samples`, cycling through `sizes`."""
    start = 0
    for size in cycle(sizes):
        if start >= len(samples):
            return
        yield samples[start : start + size]
        start += size
