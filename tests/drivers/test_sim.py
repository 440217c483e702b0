import can
import numpy as np
import pytest

from drivers import yam
from drivers.sim.lockstep import Lockstep
from drivers.yam.bus import open_bus

ENABLE, DISABLE, CLEAR = (b"\xff" * 7 + bytes([last]) for last in (0xFC, 0xFD, 0xFB))
TURN = yam.encode_command("DM4310", 0.5, 0, 10, 1.5, 0)
REFRESH = bytes.fromhex("0600cc0000000000")


@pytest.fixture
def sim(configure, tmp_path):
    with Lockstep(configure(f"sim.can_log={tmp_path}/can.log")) as lockstep:
        yield lockstep


@pytest.fixture
def ask(sim):
    """Sends a frame to the left wrist, lets time pass, and returns the answer's bytes."""
    with open_bus(sim.config.robot.buses["left"]) as bus:

        def send(data, then_s=0.0, can_id=6):
            bus.send(can.Message(arbitration_id=can_id, data=data, is_extended_id=False))
            sim.sleep(then_s)
            answer = bus.recv(0)
            assert answer.arbitration_id == 0x16
            return bytes(answer.data)

        yield send


def read(data):
    return yam.decode_feedback("DM4310", data)


def test_a_motor_answers_but_ignores_commands_until_enabled(ask):
    assert read(ask(TURN, 0.3)).status == 0
    assert read(ask(ENABLE)).status == 1
    assert read(ask(TURN, 0.3)).position < 0.1
    for _ in range(3):
        ask(TURN, 0.3)
    assert read(ask(DISABLE)).position == pytest.approx(0.5, abs=0.03)


def test_the_motor_law_runs_between_frames(ask, sim):
    ask(ENABLE)
    ask(TURN, 0.15)  # kd / kp: one time constant
    assert sim.world.angles[5] == pytest.approx(0.49 * (1 - np.exp(-1)), abs=0.02)


def test_silence_for_400_ms_latches_until_cleared(ask):
    ask(ENABLE, 0.399)
    assert read(ask(TURN, 0.401)).status == 1
    assert [read(ask(frame)).status for frame in (TURN, ENABLE, DISABLE)] == [0xD] * 3
    assert [read(ask(frame)).status for frame in (CLEAR, ENABLE)] == [0, 1]


def test_registers_are_read_and_written(ask):
    assert ask(bytes.fromhex("0600330900000000"), can_id=0x7FF).hex() == "06003309401f0000"
    assert ask(bytes.fromhex("0600550900000000"), can_id=0x7FF).hex() == "0600550900000000"
    ask(ENABLE, 2)
    assert read(ask(REFRESH, can_id=0x7FF)).status == 1  # the timeout is now off


def test_clients_see_each_others_frames_and_the_log_has_them_all(sim, ask, tmp_path):
    with open_bus(sim.config.robot.buses["left"]) as listener:
        answer = ask(ENABLE)
        assert [bytes(listener.recv(0).data) for _ in range(2)] == [ENABLE, answer]
    with can.CanutilsLogReader(tmp_path / "can.log") as log:
        logged = [(frame.channel, frame.arbitration_id, bytes(frame.data)) for frame in log]
    assert logged == [("can_left", 6, ENABLE), ("can_left", 0x16, answer)]


def test_the_base_camera_sees_the_ball_where_it_is(sim):
    sim.world.things["red"][:2] = 0.35, 0.3
    pixels = sim.view().pictures()["base"].astype(int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    camera = sim.world.data.camera("base")
    x, y, z = (sim.world.things["red"] - camera.xpos) @ camera.xmat.reshape(3, 3)
    focal = 32 / np.tan(np.radians(27))
    assert (columns.mean(), rows.mean()) == pytest.approx(
        (31.5 - focal * x / z, 31.5 + focal * y / z), abs=0.6
    )
