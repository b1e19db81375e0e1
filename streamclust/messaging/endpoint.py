"""The addresses of a publisher's event socket and request socket."""

import ipaddress
import os
import re
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings

_REQUESTS_SUFFIX = ".req"
_MAX_PATH_BYTES = (107 if sys.platform == "linux" else 103) - len(_REQUESTS_SUFFIX)
_TCP_PATTERN = re.compile(
    r"tcp://(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[a-zA-Z0-9][\w.-]*|\*)):(?P<port>[0-9]{1,5})", re.ASCII
)


@dataclass(frozen=True)
class Endpoint:
    """A validated pair of ZeroMQ addresses. `keys` is the directory of CURVE keys, used only for TCP."""

    events: str
    requests: str
    keys: Path | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Endpoint":
        """Parse and validate `settings.endpoint`, without network access."""
        address = settings.endpoint
        if address.startswith("ipc://"):
            return cls._from_ipc(address.removeprefix("ipc://"))
        if (tcp := _TCP_PATTERN.fullmatch(address)) and 0 < int(tcp["port"]) < 65535:
            return cls._from_tcp(tcp["ipv6"] or tcp["host"], int(tcp["port"]), settings.keys)
        raise StreamclustError(
            f"{address} is not an endpoint; write ipc://PATH, or tcp://HOST:PORT with a port from 1 to 65534"
        )

    @classmethod
    def _from_ipc(cls, name: str) -> "Endpoint":
        # "@" starts an abstract socket, which has no permissions, and "*" asks ZeroMQ for a random name.
        if not name or name.startswith(("@", "*")):
            raise StreamclustError(f"ipc://{name} names no file; write ipc://PATH")
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path.expanduser raises without a home)
        if len(os.fsencode(path)) > _MAX_PATH_BYTES:
            raise StreamclustError(f"ipc://{path} is too long; the maximum is {_MAX_PATH_BYTES} bytes")
        return cls(f"ipc://{path}", f"ipc://{path}{_REQUESTS_SUFFIX}")

    @classmethod
    def _from_tcp(cls, host: str, port: int, keys: Path | None) -> "Endpoint":
        host = {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host.lower(), host)
        prefix = f"tcp://[{host}]" if ":" in host else f"tcp://{host}"
        if keys is None and not _is_loopback(host):
            raise StreamclustError(
                f"{prefix}:{port} is beyond this machine's loopback, which needs keys; "
                "make them with `streamclust keys DIR` and pass --keys DIR"
            )
        return cls(f"{prefix}:{port}", f"{prefix}:{port + 1}", keys)


def get_socket_path(address: str) -> Path | None:
    """Return the path of an `ipc://` address, or None for TCP."""
    return Path(address.removeprefix("ipc://")) if address.startswith("ipc://") else None


def is_listening(path: Path) -> bool:
    """Return whether a process listens on the unix socket at `path`."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except BlockingIOError:  # The listen queue is full.
            pass
    return True


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
