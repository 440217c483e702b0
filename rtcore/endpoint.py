"""Where a policy server is. The scheme says which protocol it speaks."""

import re
from typing import NamedTuple

FORMS = "openpi://HOST:PORT or xpolicylab://HOST:PORT"


class Address(NamedTuple):
    protocol: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host}:{self.port}"


def websocket_address(endpoint: str) -> Address | None:
    """None if it is ZeroMQ's."""
    scheme, _, place = endpoint.partition("://")
    if scheme in ("ws", "wss", "http", "https"):
        raise ValueError(f"{endpoint} does not say which protocol is spoken there: write {FORMS}")
    if scheme not in ("openpi", "xpolicylab"):
        return None
    if not (found := re.fullmatch(r"([\w.-]+):(\d{1,5})/?", place)) or int(found[2]) >= 2**16:
        raise ValueError(f"{endpoint} is not {scheme}://HOST:PORT, with a name or an IPv4 address")
    return Address(scheme, found[1], int(found[2]))
