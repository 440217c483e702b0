from typing import NamedTuple

class Feedback(NamedTuple):
    motor_id: int
    status: int
    position: float
    velocity: float
    torque: float
    temp_mos: int
    temp_coil: int

def encode_command(
    motor_type: str, position: float, velocity: float, kp: float, kd: float, torque: float
) -> bytes: ...
def decode_feedback(motor_type: str, data: bytes | bytearray) -> Feedback: ...
