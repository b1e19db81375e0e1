"""HTTP and HTTPS through httpx2, with errors that never contain the URL, since it may contain a password.

FFmpeg's own client checks no certificate for a playlist's segments, and does not report a truncated response.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpx2

from streamclust.core.errors import StreamclustError


class HttpResponse:
    """A streaming response. `url` is the final one after redirects, and `length` the Content-Length, if any."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response
        self._chunks = response.iter_bytes()
        self._unread = b""
        self.url = str(response.url)
        self.headers = response.headers
        self.length = response.headers.get("Content-Length")
        self.is_partial = response.status_code == httpx2.codes.PARTIAL_CONTENT

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes as soon as any are available, or none at the end. A truncated body raises."""
        with _translate_errors():
            chunk = self._unread or next(self._chunks, b"")
        self._unread = chunk[size:]
        return chunk[:size]

    def close(self) -> None:
        self._response.close()


class HttpClient:
    """Holds the credentials and cookies of one connection. `timeout` is in seconds, for each step and read."""

    def __init__(self, timeout: float) -> None:
        self._credential_urls: dict[bytes, httpx2.URL] = {}
        try:
            self._client = httpx2.Client(
                headers={"User-Agent": "streamclust", "Accept-Encoding": "identity"},
                verify=_create_tls_context(ssl.get_default_verify_paths()),
                timeout=timeout,
                follow_redirects=True,
            )
        except (ImportError, ValueError, httpx2.InvalidURL):
            raise StreamclustError("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not the URL of an HTTP proxy") from None

    def get(self, url: str, headers: dict[str, str] | None = None) -> HttpResponse:
        """Request `url`. A password in it is sent only to its own host, and only after a 401 challenge."""
        with _translate_errors():
            if (target := httpx2.URL(url)).userinfo:
                self._credential_urls[target.netloc] = target
                target = target.copy_with(userinfo=b"")
            request = self._client.build_request("GET", target, headers=headers, extensions={"trace": _accept_icy})
            response = self._client.send(request, stream=True)
            if response.status_code == httpx2.codes.UNAUTHORIZED:
                response = self._answer_challenge(response)
        if not response.is_success:
            response.close()
            status = response.status_code
            raise StreamclustError(f"the server answered {status} {httpx2.codes.get_reason_phrase(status)}")
        return HttpResponse(response)

    def close(self) -> None:
        self._client.close()

    def _answer_challenge(self, response: httpx2.Response) -> httpx2.Response:
        """Repeat the request of a 401 `response` with its host's password, if there is one.

        The client's `auth` option would send a Basic password unasked, and wait for the end of the 401's body.
        """
        response.close()
        login = self._credential_urls.get(response.url.netloc)
        if not login or (login.scheme, response.url.scheme) == ("https", "http"):
            return response
        if any(value.lower().startswith("digest ") for value in response.headers.get_list("WWW-Authenticate")):
            flow = httpx2.DigestAuth(login.username, login.password).auth_flow(response.request)
            next(flow)
            request = flow.send(response)
        else:
            request = next(httpx2.BasicAuth(login.username, login.password).auth_flow(response.request))
        return self._client.send(request, stream=True)


def _accept_icy(event: str, info: dict[str, Any]) -> None:
    """Trace callback that rewrites SHOUTcast 1's status line, `ICY 200 OK`, which the HTTP parser would refuse."""
    if event != "connection.connect_tcp.complete":
        return
    stream = info["return_value"]

    def read_first_bytes(max_bytes: int, timeout: float | None = None) -> bytes:
        del stream.read
        data = stream.read(max_bytes, timeout)
        return b"HTTP/1.0" + data[3:] if data.startswith(b"ICY ") else data

    stream.read = read_first_bytes


@cache
def _create_tls_context(_authorities: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Since Python 3.13 this flag refuses most authorities that people make themselves, for a missing extension.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError, NotImplementedError) as error:
        raise StreamclustError(_describe_error(error)) from None


def _describe_error(error: Exception) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        # The text of a mismatch holds the host's name.
        reason = cause.verify_message.partition(",")[0]
        return f"the server's certificate is refused ({reason}); if it is your own, name its file in SSL_CERT_FILE"
    if isinstance(error, httpx2.TimeoutException):
        return "timed out waiting for data"
    if isinstance(cause, OSError) and cause.strerror:
        return cause.strerror
    if isinstance(error, httpx2.RemoteProtocolError):
        return "the server closed the connection, or its response is not HTTP"
    if isinstance(error, httpx2.DecodingError):
        return "the server's compressed response is corrupt"
    if isinstance(error, httpx2.TooManyRedirects):
        return "the server redirects in a loop"
    return "the URL is invalid, or the server's authentication scheme is not supported"
