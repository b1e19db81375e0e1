"""HTTP and RTSP servers on loopback that stream audio in real time and simulate outages."""

import base64
import io
import itertools
import re
import socketserver
import struct
import threading
import time
import wave
from contextlib import contextmanager, suppress

import numpy as np

from tests.support.daemon import encode_pcm

USER, PASSWORD = "listener", "s3cr3t-word"
_BLOCK_SAMPLES = 320


def encode_wav(samples, rate=16000):
    """Return `(samples,)` or `(samples, channels)` as the bytes of a WAV file."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1] if samples.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        writer.writeframes(encode_pcm(samples))
    return file.getvalue()


def create_streaming_wav_header():
    header, unknown = encode_wav(np.zeros(0)), b"\xff" * 4
    return header[:4] + unknown + header[8:40] + unknown


class StreamServer(socketserver.ThreadingTCPServer):
    """Loops `samples`. `mode` is "on", "off" (it disconnects) or "frozen" (it stays connected, sending nothing)."""

    daemon_threads = True

    def __init__(self, scheme, samples):
        super().__init__(("127.0.0.1", 0), {"http": _HttpHandler, "rtsp": _RtspHandler}[scheme])
        self.url = f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.server_address[1]}/live?token={PASSWORD}"
        self.samples = samples
        self.mode = "on"
        self.connection_times = []
        self.tracks = set()
        self.requires_video = False

    def broadcast(self):
        """Yield blocks in real time until `mode` is "off". Blocks due while it is "frozen" are dropped."""
        start_time = time.monotonic()
        for count in itertools.count(1):
            time.sleep(max(0, start_time + count * _BLOCK_SAMPLES / 16000 - time.monotonic()))
            if self.mode == "off":
                return
            if self.mode == "on":
                yield self.samples.take(np.arange(_BLOCK_SAMPLES) + count * _BLOCK_SAMPLES, mode="wrap")


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connection_times.append(time.monotonic())
        with suppress(OSError):
            while (request := self._read_request()) and self.server.mode != "off":
                if self.server.mode == "frozen":
                    continue
                if base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in request:
                    self.reply(request, "401 Unauthorized", 'WWW-Authenticate: Basic realm="station"')
                elif self.handle_request(request):
                    return

    def _read_request(self):
        return b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode(errors="replace")


class _HttpHandler(_Handler):
    def reply(self, request, status, *headers):
        self.wfile.write("\r\n".join((f"HTTP/1.0 {status}", *headers, "", "")).encode())

    def handle_request(self, request):
        if request.startswith("GET /file"):
            body = encode_wav(self.server.samples)
            self.reply(request, "200 OK", f"Content-Length: {len(body)}")
            self.wfile.write(body)
            return True
        self.reply(request, "200 OK", "Content-Type: audio/wav")
        self.wfile.write(create_streaming_wav_header())
        for block in self.server.broadcast():
            self.wfile.write(encode_pcm(block))
        return True


class _RtspHandler(_Handler):
    """16-bit PCM in RTP, interleaved on the RTSP connection. A video track is also offered."""

    def reply(self, request, status, *headers, body=""):
        number = re.search(r"CSeq: \d+", request)[0]
        lines = (f"RTSP/1.0 {status}", number, "Session: 1", f"Content-Length: {len(body)}", *headers, "", body)
        self.wfile.write("\r\n".join(lines).encode())

    def handle_request(self, request):
        method, address = request.split()[:2]
        if method == "SETUP" and self.server.requires_video and "video" not in (*self.server.tracks, address[-5:]):
            self.reply(request, "455 Method Not Valid in This State")
            return False
        if method == "SETUP":
            self.server.tracks.add(address.rpartition("/")[2])
        if method == "DESCRIBE":
            video = "m=video 0 RTP/AVP 97\r\na=rtpmap:97 H264/90000\r\na=control:video\r\n"
            audio = "m=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/1\r\na=control:audio\r\n"
            description = f"v=0\r\ns=station\r\nt=0 0\r\n{video}{audio}"
            self.reply(request, "200 OK", "Content-Type: application/sdp", body=description)
        else:
            channels = "2-3" if address.endswith("video") else "0-1"
            self.reply(request, "200 OK", f"Transport: RTP/AVP/TCP;unicast;interleaved={channels}")
        if method == "PLAY":
            for count, block in enumerate(self.server.broadcast()):
                packet = struct.pack(">BBHII", 0x80, 96, count % 65536, count * _BLOCK_SAMPLES, 1)
                packet += np.frombuffer(encode_pcm(block), "<i2").byteswap().tobytes()
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
        return method == "PLAY"


@contextmanager
def serve_stream(scheme, samples):
    with StreamServer(scheme, samples) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.mode = "off"
            server.shutdown()
