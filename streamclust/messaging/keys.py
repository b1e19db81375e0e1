"""CURVE keys for mutual authentication and encryption between a daemon and remote subscribers."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import zmq
from zmq.utils import z85

from streamclust.core.errors import StreamclustError
from streamclust.messaging.protocol import DECODE_ERRORS

Role = Literal["daemon", "subscriber"]
_Key = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]
_VERSION = 1


class Keys(msgspec.Struct, frozen=True, kw_only=True):
    """One side's key pair and the other side's public key, in Z85."""

    version: int = _VERSION
    public: _Key
    secret: _Key
    peer: _Key


class _VersionHeader(msgspec.Struct):
    version: int


def get_key_path(directory: Path, role: Role) -> Path:
    """Return the path of the key file of `role`."""
    return directory / f"{role}.key"


def generate_keys(directory: Path) -> None:
    """Write a new matching `daemon.key` and `subscriber.key` to `directory`, with mode 0600."""
    daemon, subscriber = zmq.curve_keypair(), zmq.curve_keypair()
    keys_by_path = {
        get_key_path(directory, "daemon"): (*daemon, subscriber[0]),
        get_key_path(directory, "subscriber"): (*subscriber, daemon[0]),
    }
    for path in keys_by_path:
        if os.path.lexists(path):
            raise StreamclustError(f"{path} exists; delete the old keys first, or choose another directory")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path, (public, secret, peer) in keys_by_path.items():
        keys = Keys(public=public.decode(), secret=secret.decode(), peer=peer.decode())
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(keys)) + b"\n")


def enable_curve_server(keys: Keys, *sockets: zmq.Socket) -> zmq.Socket:
    """Enable CURVE on `sockets`. Return the ZAP socket, on which each handshake waits for `authenticate_peer`."""
    zap_socket = sockets[0].context.socket(zmq.REP)
    zap_socket.set(zmq.LINGER, 0)
    zap_socket.bind("inproc://zeromq.zap.01")
    for sock in sockets:
        sock.set(zmq.CURVE_SECRETKEY, keys.secret.encode())
        sock.set(zmq.CURVE_SERVER, True)
    return zap_socket


def authenticate_peer(keys: Keys, zap_socket: zmq.Socket) -> None:
    """Answer one ZAP request. Without ZAP, CURVE accepts any client that has the daemon's public key."""
    version, request, *_, public = zap_socket.recv_multipart()
    is_authorized = z85.encode(public) == keys.peer.encode()
    zap_socket.send_multipart([version, request, b"200" if is_authorized else b"400", b"", b"", b""])


def load_keys(directory: Path, role: Role) -> Keys:
    """Read and validate the key file of `role`."""
    path = get_key_path(directory, role)
    try:
        text = path.read_bytes()
        if msgspec.json.decode(text, type=_VersionHeader).version > _VERSION:
            raise StreamclustError(f"{path} was made by a newer streamclust; upgrade this one")
        return msgspec.json.decode(text, type=Keys)
    except OSError as error:
        raise StreamclustError(f"cannot read {path}: {error.strerror}; `streamclust keys DIR` makes it") from None
    except DECODE_ERRORS:
        raise StreamclustError(f"{path} is not a key file made by `streamclust keys`") from None
