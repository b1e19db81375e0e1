"""A local stand-in for the Hugging Face Hub."""

import hashlib
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from streamclust.models.files import MODEL_FILES

# The real program, except for the sizes and hashes that it expects.
_PROGRAM = """
from streamclust.models import download, files
files.EMBEDDER, files.SEGMENTATION = files.MODEL_FILES = [files.HubFile(*fields) for fields in {!r}]
download.PROGRESS_TIMEOUT_SECONDS = {}
{}
"""
_MAIN = "from streamclust.cli.main import main; main()"


class _Handler(BaseHTTPRequestHandler):
    """Redirects to the file, as the hub does."""

    def do_GET(self):
        hub = self.server
        if file := hub.files_by_url.get(self.path):
            hub.requests.append(file.local_name)
            status, length, body = 302, 0, b""
        else:
            hub.is_responding.wait()
            status, length, body = hub.responses[self.path[1:]]
        hub.headers.append(str(self.headers))
        with suppress(ConnectionError):
            self.send_response(status)
            if file:
                self.send_header("Location", f"/{file.local_name}")
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """`requests` lists the files requested. `responses` maps each `local_name` to (status, Content-Length, body)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files_by_url = {f"/{file.repository}/resolve/{file.revision}/{file.name}": file for file in MODEL_FILES}
        self.requests, self.headers, self.responses, self._pinned_files = [], [], {}, {}
        self.is_responding = threading.Event()
        self.is_responding.set()

    def publish_file(self, file, body):
        """Serve `body` as `file`, and make `get_command`'s program expect it."""
        self.responses[file.local_name] = 200, len(body), body
        self._pinned_files[file] = tuple(file._replace(size=len(body), sha256=hashlib.sha256(body).hexdigest()))

    def get_command(self, code=_MAIN, progress_timeout=60):
        """Return the arguments that run `code`, by default the `streamclust` command, with the published hashes."""
        pinned_files = [self._pinned_files[file] for file in MODEL_FILES]
        return sys.executable, "-c", _PROGRAM.format(pinned_files, progress_timeout, code)


@contextmanager
def serve_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            yield hub
        finally:
            hub.is_responding.set()
            hub.shutdown()
