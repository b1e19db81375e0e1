import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.audio.clock import CaptureClock


def compute_starts(clock, arrivals, *, resumed=True, backpressured=False):
    """Return the start that the clock gives to each block of 0.1 s."""
    timings = [
        clock.compute_timing([(0.1, arrival_time)], resumed=resumed and not n, backpressured=backpressured)
        for n, arrival_time in enumerate(arrivals)
    ]
    return np.array([block_timing.start for block_timing in timings])


@given(drift=st.floats(-0.005, 0.005), seed=st.integers(0, 100))
def test_times_are_accurate_and_ordered_under_drift_and_jitter(drift, seed):
    captured = 1000 + 0.1 * (1 + drift) * np.arange(3001)
    delays = np.random.default_rng(seed).exponential(0.05, 3000)
    starts = compute_starts(CaptureClock(), np.maximum.accumulate(captured[1:] + delays))
    assert np.abs(starts - captured[:-1])[50:].max() < 0.05
    assert np.diff(starts)[50:].min() > 0


def test_outage_is_measured():
    clock = CaptureClock()
    compute_starts(clock, 100.1 + 0.1 * np.arange(10))
    assert clock.compute_timing([(0.1, 108.1)], resumed=True, backpressured=False) == pytest.approx((108, 108, 7))


def test_backlog_is_backdated_without_gap():
    clock = CaptureClock()
    assert clock.compute_timing([(0.1, 100)] * 20, resumed=True, backpressured=False) == pytest.approx((98, 98, 0))
    assert clock.compute_timing([(0.1, 103)] * 30, resumed=True, backpressured=False) == pytest.approx((100, 100, 0))


def test_fast_recording_is_due_at_real_time_speed():
    clock = CaptureClock()
    assert compute_starts(clock, 100 + 1e-4 * np.arange(6000)).max() < 100.6
    assert clock.compute_timing([(0.1, 103)], resumed=True, backpressured=False) == pytest.approx(
        (102.9, 699.6, 0), abs=0.1
    )


def test_backpressure_does_not_move_the_clock():
    clock = CaptureClock()
    compute_starts(clock, [100.1])
    starts = compute_starts(clock, 100.2 + 0.3 * np.arange(200), resumed=False, backpressured=True)
    assert starts[-1] == pytest.approx(120)
