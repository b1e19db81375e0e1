import threading

import numpy as np

from streamclust.audio.clock import read_clock
from streamclust.audio.live.ring_buffer import RING_SECONDS, AudioBlock, Interruption, RingBuffer
from tests.support.commands import wait_until


def make_block(number, **flags):
    return AudioBlock(np.full(16000, number, np.float32), **{"arrival_time": 0.0, **flags})


def get_block_numbers(batch):
    return [int(block.samples[0]) for block in batch.blocks]


def open_ring_buffer():
    ring, wakes = RingBuffer(), []
    ring.open(lambda: wakes.append(1))
    return ring, wakes


def test_batches_end_at_gaps_and_wake_the_reader_once():
    ring, wakes = open_ring_buffer()
    for item in make_block(0), make_block(1), make_block(2, resumed=True), Interruption("lost"), make_block(3):
        ring.put(item)
    assert len(wakes) == 1
    assert get_block_numbers(ring.take()) == [0, 1]
    assert get_block_numbers(ring.take()) == [2]
    assert ring.take() == Interruption("lost")
    assert get_block_numbers(ring.take()) == [3]
    assert ring.take() is None
    assert len(wakes) == 4


def test_full_buffer_blocks_the_writer():
    ring, _ = open_ring_buffer()
    writer = threading.Thread(target=lambda: [ring.put(make_block(number)) for number in range(35)])
    writer.start()
    wait_until(lambda: len(ring) == RING_SECONDS)
    batches = []
    while writer.is_alive() or ring:
        batches += filter(None, [ring.take()])
    assert batches[0].backpressured
    assert max(len(batch.blocks) for batch in batches) == RING_SECONDS
    assert [number for batch in batches for number in get_block_numbers(batch)] == list(range(35))


def test_close_unblocks_the_writer():
    ring, _ = open_ring_buffer()
    writer = threading.Thread(target=lambda: [ring.put(make_block(number)) for number in range(35)])
    writer.start()
    wait_until(lambda: len(ring) == RING_SECONDS)
    ring.close()
    writer.join()
    assert get_block_numbers(ring.take()) == list(range(RING_SECONDS))


def test_only_preroll_is_kept_before_open():
    ring = RingBuffer()
    for number in range(30):
        ring.put(make_block(number))
    ring.open(lambda: None)
    assert get_block_numbers(ring.take()) == [29]


def test_take_waits_for_backlog_after_resume():
    ring, _ = open_ring_buffer()
    ring.put(block := make_block(0, arrival_time=read_clock() + 1000, resumed=True))
    assert ring.take() is None
    ring.put(make_block(1))
    block.arrival_time = read_clock() - 2
    assert get_block_numbers(ring.take()) == [0, 1]
