"""CURVE keys for a link between two hosts. Each host has one folder; secrets never leave it.

server.key, server.key_secret      the policy server's
robot-HOST.key, .key_secret        a robot PC's. The server admits each robot*.key it has
"""

import os
import socket
from pathlib import Path

import zmq
from zmq.auth import create_certificates, load_certificate
from zmq.auth.thread import ThreadAuthenticator

from rtcore.atomic import stage_output
from rtcore.errors import ConfigError


def make_keys(folder: str, role: str) -> Path:
    """Returns the public key's file, which is to be copied to the other host's folder."""
    path = Path(folder).expanduser()
    name = "server" if role == "server" else f"robot-{socket.gethostname()}"
    if (path / f"{name}.key_secret").exists():
        raise ConfigError(f"{path} already has {name}.key_secret; delete it to make a new key")
    before = os.umask(0o077)
    try:
        path.mkdir(parents=True, exist_ok=True)
        # The secret key is renamed last, since its presence rejects another attempt.
        with (
            stage_output(path / f"{name}.key_secret") as staged_secret,
            stage_output(path / f"{name}.key") as staged_public,
        ):
            public, secret = create_certificates(staged_secret.parent, name)
            Path(public).rename(staged_public)
            Path(secret).rename(staged_secret)
        return path / f"{name}.key"
    except OSError as error:
        raise ConfigError(f"cannot write keys: {error}") from error
    finally:
        os.umask(before)


def secure_client(client: zmq.Socket[bytes], folder: str) -> None:
    client.curve_publickey, client.curve_secretkey = _load(folder, "robot*.key_secret")[0]
    client.curve_serverkey = _load(folder, "server.key")[0][0]


def guard_server(server: zmq.Socket[bytes], folder: str) -> ThreadAuthenticator:
    """CURVE alone would take any client's key, so an authenticator checks the list."""
    server.curve_publickey, server.curve_secretkey = _load(folder, "server.key_secret")[0]
    server.curve_server = True
    listed = {public for public, _ in _load(folder, "robot*.key")}
    gate = ThreadAuthenticator(server.context)
    gate.start()
    gate.configure_curve_callback(credentials_provider=_Listed(listed))
    return gate


class _Listed:
    def __init__(self, keys: set[bytes]) -> None:
        self._keys = keys

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys


def _load(folder: str, pattern: str) -> list[tuple[bytes, bytes]]:
    try:
        pairs = [load_certificate(path) for path in sorted(Path(folder).expanduser().glob(pattern))]
    except (OSError, ValueError) as error:
        raise ConfigError(f"policy.keys: {error}") from error
    if not pairs:
        raise ConfigError(f"policy.keys: {folder} has no {pattern}; see `rtcore keys --help`")
    return [(public, secret or b"") for public, secret in pairs]
