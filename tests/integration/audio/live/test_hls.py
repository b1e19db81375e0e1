import base64
import gzip
import shutil
import subprocess
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.live.reconnecting_reader import ReconnectingReader
from streamclust.core.errors import StreamclustError
from tests.support.http_server import create_certificate, serve_http
from tests.support.needs import require
from tests.support.recordings import estimate_frequency, generate_tone, write_recording
from tests.support.videos import write_video

FREQUENCIES = [400, 600, 800, 1000, 1200, 1400]


@pytest.fixture(scope="module")
def segments(tmp_path_factory):
    """A second of each pitch, by path."""
    path = tmp_path_factory.mktemp("segments") / "a.ts"
    return {
        f"/{number}.ts": write_video(path, generate_tone(1, hertz=hertz), seconds=0, delay=number).read_bytes()
        for number, hertz in enumerate(FREQUENCIES)
    }


def make_playlist(numbers, *, ended=True, prefix="", extra=""):
    head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{numbers[0]}\n{extra}"
    return (head + "".join(f"#EXTINF:1,\n{prefix}{n}.ts\n" for n in numbers) + "#EXT-X-ENDLIST\n" * ended).encode()


def estimate_frequencies(blocks):
    """Return the pitch of each segment that was heard. An encoder pads each to a whole number of frames."""
    samples = np.concatenate([np.empty(0), *blocks])
    return [
        estimate_frequency(samples[start + 4000 : start + 12000]) for start in range(0, len(samples) - 12000, 17408)
    ]


def fetch_frequencies(url, **options):
    return estimate_frequencies(ReconnectingReader(url, DecodeOptions(**options)).read_samples(print))


def test_playlist_is_detected_by_content_after_redirect(segments):
    pages = {f"/deep{path}": data for path, data in segments.items()}
    pages["/deep/list"] = make_playlist([0, 1, 2]).replace(b"\n", b"\r\n")
    pages["/radio"] = lambda request: request.reply(b"", status=302, Location="/deep/list")
    with serve_http(pages) as server:
        assert fetch_frequencies(f"{server.url}/radio") == FREQUENCIES[:3]


def test_live_playlist_reconnects_without_duplicates(segments):
    asked = count()

    def serve_live_playlist(request):
        newest = min(2 + next(asked) // 2, 5)
        request.reply(make_playlist(range(newest - 2, newest + 1), ended=newest == 5))

    with serve_http({**segments, "/live": serve_live_playlist}) as server:
        reader, blocks = ReconnectingReader(f"{server.url}/live", DecodeOptions()), []
        pages, server.pages = server.pages, {**segments, "/live": make_playlist([0, 1, 2], ended=False)}
        with pytest.raises(StreamclustError), closing(reader.read_samples(print)) as first:
            for block in first:
                blocks.append(block)
                server.pages.pop("/live", None)
        server.pages = pages
        blocks += reader.read_samples(print)
    assert estimate_frequencies(blocks) == FREQUENCIES


def test_only_smallest_audio_variant_is_fetched(segments):
    variants = {"large": "BANDWIDTH=900", "small": 'CODECS="avc1,mp4a.40.2",BANDWIDTH=90', "mute": 'CODECS="avc1"'}
    master = "#EXTM3U\n" + "".join(f"#EXT-X-STREAM-INF:{about}\n{name}\n" for name, about in variants.items())
    with serve_http({**segments, "/master": master.encode(), "/small": make_playlist([0, 1])}) as server:
        assert fetch_frequencies(f"{server.url}/master") == FREQUENCIES[:2]
    assert set(server.requested_paths) == {"/master", "/small", "/0.ts", "/1.ts"}


@pytest.mark.parametrize(("track", "expected"), [(None, FREQUENCIES[3:]), (1, FREQUENCIES[:3])])
def test_one_audio_rendition_and_no_video_is_fetched(segments, track, expected):
    master = (
        '#EXTM3U\n#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="One",URI="one"\n'
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="Two",DEFAULT=YES,URI="two"\n'
        '#EXT-X-STREAM-INF:BANDWIDTH=900,AUDIO="a"\npicture\n'
    )
    pages = {"/master": master.encode(), "/one": make_playlist([0, 1, 2]), "/two": make_playlist([3, 4, 5])}
    with serve_http(segments | pages) as server:
        samples = np.concatenate(
            list(ReconnectingReader(f"{server.url}/master", DecodeOptions(track=track)).read_samples(print))
        )
    assert estimate_frequencies([np.trim_zeros(samples, "f")]) == expected
    assert "/picture" not in server.requested_paths
    assert ("/2.ts" in server.requested_paths) != ("/5.ts" in server.requested_paths)


def test_encrypted_and_byte_range_segments(segments, tmp_path):
    create_certificate(tmp_path / "a.pem")  # Skips without openssl.
    command = ["openssl", "enc", "-aes-128-cbc", "-K", "6b" * 16, "-iv", "00" * 16]
    encrypted = subprocess.run(command, input=segments["/0.ts"], capture_output=True, check=True).stdout
    first, second = segments["/1.ts"], segments["/2.ts"]
    ranges = "".join(f"#EXTINF:1,\n#EXT-X-BYTERANGE:{part}\nall.ts\n" for part in (f"{len(first)}@0", len(second)))
    text = make_playlist([0], ended=False, extra='#EXT-X-KEY:METHOD=AES-128,URI="key"\n')
    text += f"#EXT-X-KEY:METHOD=NONE\n{ranges}#EXT-X-ENDLIST\n".encode()
    with serve_http({"/list": text, "/key": b"k" * 16, "/0.ts": encrypted, "/all.ts": first + second}) as server:
        assert fetch_frequencies(f"{server.url}/list") == FREQUENCIES[:3]


def test_segment_certificate_is_verified(segments, tmp_path, monkeypatch):
    ours, other = create_certificate(tmp_path / "ours.pem"), create_certificate(tmp_path / "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(ours))
    with serve_http(segments, other) as untrusted_server, serve_http(dict(segments), ours) as server:
        server.pages |= {
            "/own": make_playlist([0, 1]),
            "/away": make_playlist([0, 1], prefix=f"{untrusted_server.url}/"),
        }
        assert fetch_frequencies(f"{server.url}/own") == FREQUENCIES[:2]
        with pytest.raises(StreamclustError, match="certificate is refused"):
            fetch_frequencies(f"{server.url}/away")
    assert not untrusted_server.requested_paths


def test_playlist_cannot_open_local_file(segments, tmp_path):
    (tmp_path / "0.ts").write_bytes(segments["/0.ts"])
    with (
        serve_http({"/list": make_playlist([0], prefix=f"file://{tmp_path}/")}) as server,
        pytest.raises(StreamclustError),
    ):
        fetch_frequencies(f"{server.url}/list")


@pytest.mark.parametrize("gaps", [{1}, {1, 2, 3, 4}, {5}, {0}])
def test_gap_segments_are_not_fetched_and_become_silence(segments, gaps):
    text = make_playlist(range(6))
    for number in gaps:
        text = text.replace(b"%d.ts" % number, b"#EXT-X-GAP\nmissing.ts")
    with serve_http({**segments, "/list": text}) as server:
        samples = np.concatenate(list(ReconnectingReader(f"{server.url}/list", DecodeOptions()).read_samples(print)))
    assert "/missing.ts" not in server.requested_paths
    expected = [0 if number in gaps else hertz for number, hertz in enumerate(FREQUENCIES)]
    seconds = range(0, len(samples) - 13000, 16000)
    assert [estimate_frequency(samples[start + 9000 : start + 13000].round(2)) for start in seconds] == list(
        np.trim_zeros(expected)
    )


def test_variables_are_substituted(segments):
    master = (
        '#EXTM3U\n#EXT-X-DEFINE:NAME="directory",VALUE="audio"\n#EXT-X-DEFINE:QUERYPARAM="token"\n'
        "#EXT-X-STREAM-INF:BANDWIDTH=1\n/{$directory}/list?token={$token}\n"
    )
    media = make_playlist([0, 1], prefix="/{$directory}/", extra='#EXT-X-DEFINE:IMPORT="directory"\n')
    pages = {f"/audio{path}": data for path, data in segments.items()}
    with serve_http(pages | {"/master?token=7": master.encode(), "/audio/list?token=7": media}) as server:
        assert fetch_frequencies(f"{server.url}/master?token=7") == FREQUENCIES[:2]
        with pytest.raises(StreamclustError, match="undefined variable"):
            fetch_frequencies(f"{server.url}/audio/list?token=7")


@pytest.mark.parametrize(
    "key_uri", [f"data:text/plain;base64,{base64.b64encode(b'k' * 16).decode()}", "data:," + "k" * 16]
)
def test_data_uri_key_decrypts_segments_after_a_gap(segments, key_uri):
    require(shutil.which("openssl"), "needs openssl")
    pages = {}
    for number in (0, 2):
        command = ["openssl", "enc", "-aes-128-cbc", "-K", "6b" * 16, "-iv", f"{number:032x}"]
        pages[f"/{number}.ts"] = subprocess.check_output(command, input=segments[f"/{number}.ts"])
    text = make_playlist([0, 1, 2], extra=f'#EXT-X-KEY:METHOD=AES-128,URI="{key_uri}"\n')
    with serve_http(pages | {"/list": text.replace(b"1.ts", b"#EXT-X-GAP\n1.ts")}) as server:
        assert fetch_frequencies(f"{server.url}/list")[::2] == [FREQUENCIES[0], FREQUENCIES[2]]


def test_compressed_playlist_with_malformed_unused_tags_is_read(segments):
    text = make_playlist([0, 1], extra="#EXT-X-PROGRAM-DATE-TIME:today\n").replace(b"DURATION:1", b"DURATION:1.0")
    pages = {**segments, "/list": lambda request: request.reply(gzip.compress(text), Content_Encoding="gzip")}
    with serve_http(pages) as server:
        assert fetch_frequencies(f"{server.url}/list") == FREQUENCIES[:2]


def test_fragmented_mp4_segments_are_read(tmp_path):
    options = {"hls_segment_type": "fmp4", "hls_time": "1", "hls_list_size": "0"}
    write_recording(tmp_path / "list.m3u8", generate_tone(3), codec="aac", options=options)
    with serve_http({f"/{path.name}": path.read_bytes() for path in tmp_path.glob("*.m*")}) as server:
        assert fetch_frequencies(f"{server.url}/list.m3u8") == [440] * 3
