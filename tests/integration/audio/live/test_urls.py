"""Recordings and broadcasts over HTTP, and what a second connection to them gives."""

import socket
import threading
from contextlib import closing, suppress
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.audio.decode import read_audio
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.live.duplicate_filter import DuplicateAudioFilter
from streamclust.audio.live.reconnecting_reader import ReconnectingReader
from streamclust.audio.live.stream_reader import UrlSource, open_url
from streamclust.core.errors import StreamclustError
from tests.support.http_server import create_certificate, serve_http
from tests.support.recordings import estimate_frequency, generate_noisy_tone, generate_tone, write_recording
from tests.support.stream_server import serve_stream
from tests.support.videos import write_video
from tests.support.wav_files import build_wav, quantize_samples


def fetch_samples(url):
    return np.concatenate(list(ReconnectingReader(url, DecodeOptions()).read_samples(print)))


def read_until_error(reader, match):
    blocks = []
    with pytest.raises(StreamclustError, match=match) as caught:
        blocks.extend(reader.read_samples(print) if isinstance(reader, ReconnectingReader) else reader)
    assert "secret" not in str(caught.value)
    return np.concatenate([np.empty(0), *blocks])


def make_secret_url(server):
    return server.url.replace("//", "//user:secret@") + "/secret"


@pytest.mark.parametrize("length", [True, False], ids=["with length", "without"])
@pytest.mark.parametrize("suffix", [".opus", ".aac", ".mp3", ".m4a", ".wav", ".flac", ".webm"])
def test_recording_is_decoded_once(tmp_path, suffix, length):
    path = write_recording(tmp_path / f"a{suffix}", generate_noisy_tone(20))
    with serve_http({"/a": lambda request: request.reply(path.read_bytes(), length=length)}) as server:
        samples = fetch_samples(f"{server.url}/a")
    assert len(samples) == pytest.approx(320000, abs=2400)
    assert np.allclose(samples[:300000], read_audio(path)[:300000], atol=1e-4)
    assert len(server.requested_paths) <= (1 if length else 2)


def test_truncated_download_resumes(tmp_path):
    path = write_recording(tmp_path / "a.opus", generate_noisy_tone(20))
    data = path.read_bytes()
    sizes = iter([len(data) // 2, len(data) // 4, len(data)])
    with serve_http({"/a": lambda request: request.reply(data[: next(sizes)], length=len(data))}) as server:
        reader = ReconnectingReader(f"{server.url}/a", DecodeOptions())
        parts = [
            read_until_error(reader, "closed the connection"),
            read_until_error(reader, "closed the connection"),
            *reader.read_samples(print),
        ]
    assert len(parts[0]) > 100000
    assert np.allclose(np.concatenate(parts), read_audio(path), atol=0.05)


@pytest.mark.parametrize("headers", [{}, {"icy_name": "radio"}])
def test_broadcast_closed_after_backlog_is_lost(headers):
    pitches = iter([440, 1000])

    def serve_backlog(request):
        request.reply(
            build_wav(quantize_samples(generate_tone(8, hertz=next(pitches))), size=0), length=False, **headers
        )

    with serve_http({"/a": serve_backlog}) as server:
        samples = read_until_error(
            ReconnectingReader(f"{server.url}/a", DecodeOptions()), "the server ended the stream"
        )
    assert len(samples) == 8 * 16000 * len(server.requested_paths)


@given(st.lists(st.integers(0, 40000), max_size=4), st.integers(1000, 9000))
def test_duplicate_filter_yields_each_sample_once(cuts, size):
    recording, duplicate_filter, output = np.arange(1, 40001, dtype=np.float32), DuplicateAudioFilter(), []
    for cut in [*cuts, 40000, 40000]:
        output += duplicate_filter.filter(np.split(recording[:cut], range(size, cut, size)), skip=True)
    assert np.array_equal(np.concatenate(output), recording)
    assert duplicate_filter.is_duplicate


@pytest.mark.parametrize(
    "answer",
    [
        b"ICY 200 OK\r\nicy-name: radio\r\n\r\n" + build_wav(quantize_samples(generate_tone(1))),
        b"HTTP/1.0 200 OK\r\nContent-Type: audio/L16; rate=16000\r\n\r\n" + quantize_samples(generate_tone(1), ">i2"),
        b"HTTP/1.0 200 OK\r\nContent-Length: 32044\r\n\r\n"
        + build_wav(quantize_samples(generate_tone(1), ">i2"), order=">"),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7d2c\r\n"
        + build_wav(quantize_samples(generate_tone(1)))
        + b"\r\n0\r\n\r\n",
    ],
    ids=["SHOUTcast", "L16", "big-endian", "chunked"],
)
def test_unusual_servers(answer):
    with (
        serve_http({"/caf%C3%A9%201?a=b": lambda request: request.wfile.write(answer)}) as server,
        open_url(UrlSource(f"{server.url}/café 1?a=b"), DecodeOptions()) as live,
    ):
        assert np.allclose(np.concatenate(list(live)), generate_tone(1), atol=1e-4)


def test_stalled_stream_times_out(tmp_path):
    def serve_then_stall(request):
        request.reply(write_recording(tmp_path / "a.mp3", generate_tone(3)).read_bytes(), length=False)
        server.done.wait(60)

    with (
        serve_http({"/secret": serve_then_stall}) as server,
        open_url(UrlSource(make_secret_url(server), 2), DecodeOptions()) as live,
    ):
        assert estimate_frequency(read_until_error(live, "timed out waiting for data")[16000:32000]) == 440


@pytest.mark.parametrize(("status", "message"), [(404, "404"), (401, "401"), (200, "not audio|no sound")])
def test_bad_stream_error_omits_url(status, message):
    with serve_http({"/secret": lambda request: request.reply(b"<html>" * 99, status=status)}) as server:
        read_until_error(ReconnectingReader(make_secret_url(server), DecodeOptions()), message)


@pytest.mark.parametrize("start", ["", "#EXTM3U\n#EXTINF:-1,Radio\n", "[playlist]\r\nFile1="])
def test_url_list_is_rejected(start):
    with serve_http({"/secret": f"{start}http://127.0.0.1:9/live\n".encode()}) as server:
        read_until_error(ReconnectingReader(make_secret_url(server), DecodeOptions()), "give one of the addresses")


def test_certificate_is_verified(tmp_path, monkeypatch):
    with serve_http(
        {"/secret": build_wav(quantize_samples(generate_tone(1)))}, create_certificate(tmp_path / "own.pem")
    ) as server:
        read_until_error(
            ReconnectingReader(make_secret_url(server), DecodeOptions()), "certificate is refused.*SSL_CERT_FILE"
        )
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        assert estimate_frequency(fetch_samples(make_secret_url(server))) == 440


@pytest.mark.parametrize("challenge", ['Basic realm="radio"', 'Digest realm="radio", nonce="1", qop="auth"'])
def test_password_is_sent_only_to_its_host(challenge):
    schemes = []

    def require_login(request):
        schemes.append(request.headers.get("Authorization", "none").split()[0])
        if schemes[-1] == "none":
            request.reply(b"", status=401, WWW_Authenticate=challenge)
        else:
            request.reply(build_wav(quantize_samples(generate_tone(1))))

    def make_redirect(url):
        return lambda request: request.reply(b"", status=302, Location=url)

    with serve_http({"/login": require_login}) as other, serve_http({"/login": require_login}) as server:
        server.pages["/secret"] = make_redirect("/login")
        assert estimate_frequency(fetch_samples(make_secret_url(server))) == 440
        server.pages["/secret"] = make_redirect(f"{other.url}/login")
        read_until_error(ReconnectingReader(make_secret_url(server), DecodeOptions()), "401")
    assert schemes == ["none", challenge.split()[0], "none"]


def send_slowly(write, data, done):
    for start in cycle(range(0, len(data), 1880)):
        write(data[start : start + 1880])
        if done.wait(0.01):
            return


@pytest.fixture(params=["http", "tcp"])
def broadcast(request):
    """Gives a function from bytes to an address that sends the first at once, and the second slowly for ever."""
    with serve_http({}) as server, socket.create_server(("127.0.0.1", 0)) as listener:

        def start(burst, rest=b""):
            def send(write):
                with suppress(OSError):
                    write(burst)
                    send_slowly(write, rest, server.done)
                    server.done.wait(60)

            def accept():
                with closing(listener.accept()[0]) as connection:
                    send(connection.sendall)

            if request.param == "http":
                server.pages["/a"] = lambda asked: (asked.reply(b"", length=False), send(asked.wfile.write))
                return f"{server.url}/a"
            threading.Thread(target=accept, daemon=True).start()
            return f"tcp://127.0.0.1:{listener.getsockname()[1]}"

        yield start


def test_large_first_keyframe_does_not_hide_audio(tmp_path, broadcast):
    film = write_video(
        tmp_path / "a.flv",
        generate_tone(2, 8000),
        seconds=2,
        delay=0.05,
        side=480,
        codec="pcm_alaw",
        video="flv",
        rate=8000,
    )
    with open_url(UrlSource(broadcast(film.read_bytes())), DecodeOptions()) as live:
        assert any(np.abs(block).max() > 0.2 for block in live)


def test_audio_timeout_while_video_continues(tmp_path, broadcast):
    data = write_video(tmp_path / "a.ts", generate_tone(2), seconds=60, side=64, video="mpeg2video").read_bytes()
    with open_url(UrlSource(broadcast(data[:188000], data[188000:]), 1), DecodeOptions()) as live:
        assert (
            estimate_frequency(
                read_until_error(live, "no audio packet received|timed out waiting for data")[8000:24000]
            )
            == 440
        )


def test_rtsp_falls_back_to_audio_with_video(monkeypatch):
    monkeypatch.setattr("streamclust.audio.live.stream_reader._FULL_PROBE_OPTIONS", {"analyzeduration": "200000"})
    with serve_stream("rtsp", generate_tone(1)) as camera:
        camera.requires_video = True
        with open_url(UrlSource(camera.url), DecodeOptions()) as stream:
            assert any(np.abs(block).max() > 0.2 for block in stream)
    assert camera.tracks == {"audio", "video"}
