"""An HTTP server on loopback with configurable responses."""

import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from shutil import which

from tests.support.needs import require


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        page = self.server.pages.get(self.path)
        with suppress(OSError):
            if callable(page):
                page(self)
            else:
                self.reply(page or b"", status=404 if page is None else 200)

    def reply(self, body, *, status=200, length=True, **headers):
        """Send a response. `length` is True for the body's Content-Length, False for none, or a number to declare."""
        self.send_response(status)
        if length:
            self.send_header("Content-Length", len(body) if length is True else length)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(pages, certificate=None):
    """Yield a server with `url`, `requested_paths` and `done`. `pages` maps a path to bytes or to a handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pages, server.requested_paths, server.done = pages, [], threading.Event()
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.done.set()
            server.shutdown()


def create_certificate(path):
    require(which("openssl"), "needs openssl")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    names = ["-subj", f"/CN={path.stem}", "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return path
