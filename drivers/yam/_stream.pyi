from collections.abc import Sequence

from drivers.yam._state import ArmState
from drivers.yam.model import Joint
from drivers.yam.spec import ArmSpec

class Stream:
    def __init__(
        self,
        socket: int,
        arm: ArmState,
        *,
        spec: ArmSpec,
        joints: Sequence[Joint],
        gravity_factors: Sequence[float],
        payload_kg: float,
        base: Sequence[float] | None,
        velocity_feedforward: bool,
        one_at_a_time: bool,
    ) -> None: ...
    def use_socket(self, socket: int) -> None: ...
    def capsule(self) -> object: ...

def send_command(socket: int, motor_id: int, data: bytes) -> bool: ...
