from functools import partial

import pytest

from streamclust.audio.clock import read_clock
from streamclust.audio.live.ring_buffer import AudioBlock, Interruption, RingBuffer
from streamclust.core.settings import load_settings
from streamclust.daemon.store_writer import StoreWriter
from streamclust.daemon.streams.labeller import Labeller
from streamclust.daemon.streams.stream import Stream
from streamclust.daemon.streams.worker import StreamExecutor, WorkerPool
from streamclust.messaging.server.publisher import Publisher
from streamclust.pipeline import Pipeline, warm_up
from tests.support.daemon import assert_well_formed, slice_demo


@pytest.mark.parametrize("broken", [["feed"], ["feed", "flush"]])
def test_pipeline_error_ends_only_its_stream(broken, capsys):
    warm_up()
    settings, events, rings = load_settings(), [], {"bad": RingBuffer(), "good": RingBuffer()}
    streams = {
        name: Stream(name, Pipeline(stream=name), ring, lambda samples: None, StreamExecutor(WorkerPool(2)))
        for name, ring in rings.items()
    }
    for method in broken:
        setattr(streams["bad"].pipeline, method, lambda *_: 1 / 0)
    with Publisher(settings) as publisher:
        labeller = Labeller(streams, publisher, StoreWriter(settings, rings), events.extend)
        for name, ring in rings.items():
            streams[name].open(partial(labeller.schedule, name))
            ring.put(AudioBlock(slice_demo((0, 6)), read_clock()))
            ring.put(Interruption("finished"))
        labeller.run(lambda: False)
    for name in rings:
        assert_well_formed(events, name)
    bad, good = (stream.ended for stream in streams.values())
    assert (bad.reason, good.reason, good.at) == ("failed", "finished", 6)
    assert "ZeroDivisionError" in bad.detail
    assert "Traceback" in capsys.readouterr().err
