import io
from functools import partial

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamclust.audio.decode import open_file, read_audio
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.live.stream_reader import UrlSource, open_url
from streamclust.audio.ogg import OggLinkReader
from tests.support.http_server import serve_http
from tests.support.recordings import estimate_frequency, generate_tone, write_recording

# Codec, sample rate, channel count and compression level, on which Vorbis codebooks depend.
LINK_FORMATS = {
    "vorbis": ("vorbis", 44100, 2, 0.3),
    "small vorbis": ("vorbis", 44100, 2, 0.9),
    "vorbis at 22 kHz": ("vorbis", 22050, 2, 0.3),
    "mono vorbis": ("vorbis", 44100, 1, 0.3),
    "opus": ("libopus", 48000, 2, None),
    "mono opus": ("libopus", 48000, 1, None),
    "flac": ("flac", 16000, 1, None),
}


def write_link(path, link_format, hertz):
    codec, rate, channel_count, compression_level = LINK_FORMATS[link_format]
    samples = np.tile(generate_tone(2, rate, hertz)[:, None], channel_count)
    if codec == "vorbis":  # PyAV's wheels have no libvorbis
        soundfile.write(path, samples, rate, compression_level=compression_level)
        return path
    return write_recording(path, samples, rate, codec=codec)


@pytest.mark.parametrize(
    "link_formats",
    [
        ("vorbis", "small vorbis", "vorbis"),
        ("vorbis", "vorbis at 22 kHz", "mono vorbis"),
        ("mono opus", "opus", "mono opus"),
        ("opus", "flac", "vorbis"),
    ],
)
def test_each_link_decodes_as_it_does_alone(tmp_path, link_formats):
    links = [write_link(tmp_path / f"{n}.ogg", name, 400 * n) for n, name in enumerate(link_formats, 1)]
    expected = np.concatenate([read_audio(link) for link in links])
    (path := tmp_path / "chain.ogg").write_bytes(b"".join(link.read_bytes() for link in links))
    with open_file(path) as decoder:
        from_file = np.concatenate(list(decoder))
    assert decoder.damage is None
    with (
        serve_http(
            {"/radio": lambda request: request.reply(path.read_bytes(), length=False, icy_name="radio")}
        ) as server,
        open_url(UrlSource(f"{server.url}/radio"), DecodeOptions()) as live,
    ):
        from_server = np.concatenate(list(live))
    for samples in (from_file, from_server):
        assert len(samples) == pytest.approx(len(expected), abs=3)
        assert np.percentile(np.abs(samples[:95000] - expected[:95000]), 99) < 0.01


def test_link_with_a_damaged_header_is_skipped_and_reported(tmp_path):
    first, second = (write_link(tmp_path / f"{hertz}.ogg", "opus", hertz).read_bytes() for hertz in (400, 800))
    (path := tmp_path / "chain.ogg").write_bytes(first + second[:80] + second)
    with open_file(path) as decoder:
        samples = np.concatenate(list(decoder))
    assert [estimate_frequency(part) for part in np.split(samples, 2)] == [400, 800]
    assert "is damaged" in decoder.damage


@given(st.integers(1, 40), st.integers(1, 40))
def test_link_boundaries_do_not_depend_on_read_sizes(source_size, read_size):
    links = [b"OggS\0\2audio OggS\0\2video OggS\0\0Og OggS\0\4O", b"OggS\0\2audio OggS\0\4Ogg"]
    source = io.BytesIO(b"".join(links))
    reader = OggLinkReader(lambda _: source.read(source_size))
    for link in links:
        assert b"".join(iter(partial(reader.read, read_size), b"")) == link
        assert reader.advance_link() == (link is links[0])
