import json
import os
from pathlib import Path

import pytest
import zmq

import streamclust
from streamclust.demo import CLIP
from streamclust.events import encode
from streamclust.testing import replay_endpoint
from tests.support.commands import wait_until
from tests.support.events import connect_socket, read_to_end


def test_late_subscribers_get_every_event():
    expected = list(streamclust.replay(CLIP, stream="main"))
    with replay_endpoint(CLIP, subscribers=2, stream="main") as endpoint, connect_socket(zmq.SUB, endpoint) as plain:
        assert endpoint != os.environ["STREAMCLUST_ENDPOINT"]
        assert not plain.poll(200)
        assert list(streamclust.subscribe(endpoint=endpoint)) == expected
        assert read_to_end(plain) == [json.loads(encode(event)) for event in expected]
    assert not Path(endpoint.removeprefix("ipc://")).parent.exists()
    assert not Path(os.environ["STREAMCLUST_STATE_DIR"]).exists()


def test_exception_stops_replay_and_propagates():
    with pytest.raises(ZeroDivisionError), replay_endpoint(CLIP, speed=0.25) as endpoint:
        _ = 1 / next(streamclust.subscribe(endpoint=endpoint)).index
    with replay_endpoint(CLIP, timeout=3600):
        pass


def test_subscriber_timeout_raises():
    with pytest.raises(streamclust.StreamclustError, match="0 of 1"), replay_endpoint(CLIP, timeout=0) as endpoint:
        wait_until(lambda: not Path(endpoint.removeprefix("ipc://")).exists())


def test_missing_file_raises_on_entry():
    with pytest.raises(streamclust.StreamclustError, match=r"absent\.wav"), replay_endpoint("absent.wav"):
        pytest.fail("the block ran")
