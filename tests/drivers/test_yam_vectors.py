import json
import socket

import mujoco
import pytest

from drivers import yam
from drivers.sim import scene
from drivers.yam import model, protocol
from drivers.yam._stream import send_command
from drivers.yam.spec import DEFAULT_SPEC
from rtcore.config import SimConfig
from tests.support import DATA

CAN = json.loads((DATA / "yam_can_vectors.json").read_text())
DYNAMICS = json.loads((DATA / "yam_dynamics_vectors.json").read_text())


def test_commands_match_and_those_that_look_special_are_never_sent():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for case in CAN["commands"]:
        fields = (case[name] for name in ("position", "velocity", "kp", "kd", "torque"))
        data = yam.encode_command(case["motor_type"], *fields)
        assert data.hex() == case["data"]
        sent = send_command(ours.fileno(), case["motor_id"], data)
        assert sent == ("aliases" not in case)
        if sent:
            frame = theirs.recv(99)
            assert (int.from_bytes(frame[:4], "little"), frame[4], frame[8:]) == (
                case["can_id"],
                8,
                data,
            )


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("field", range(5))
def test_a_command_must_be_finite(field, bad):
    with pytest.raises(ValueError, match="finite"):
        yam.encode_command("DM4340", *(bad if i == field else 0 for i in range(5)))


def test_feedback_matches():
    for case in CAN["feedback"]:
        feedback = yam.decode_feedback(case["motor_type"], bytes.fromhex(case["data"]))
        assert feedback == pytest.approx([case[name] for name in feedback._fields], abs=1e-9)
        assert (feedback.status == protocol.ENABLED) == case["healthy"]
    with pytest.raises(ValueError, match="8 bytes"):
        yam.decode_feedback("DM4340", b"\x11")


def test_special_frames_match():
    for case in CAN["special"]:
        assert protocol.Special[case["kind"].upper()].data.hex() == case["data"]


def test_register_frames_match():
    for case in CAN["registers"]:
        if case["kind"] == "read_reply":
            assert protocol.register_value(bytes.fromhex(case["data"])) == pytest.approx(
                case["value"]
            )
            continue
        operation = protocol.Operation[case["kind"].upper()]
        value = case["value"] if case["kind"] == "write" else 0
        frame = protocol.register_frame(case["motor_id"], operation, case["register"], value)
        assert (protocol.REGISTER_ID, frame.hex()) == (case["can_id"], case["data"])


def test_gravity_torque_and_joint_limits_match():
    assert [[joint.lower, joint.upper] for joint in model.YAM.joints] == DYNAMICS["joint_limits"]
    for pose in DYNAMICS["poses"]:
        assert yam.gravity_torque(pose["q"]) == pytest.approx(pose["gravity_torque"], abs=1e-3)


@pytest.mark.parametrize("side", scene.BASES)
def test_the_simulated_arm_matches(side):
    data = mujoco.MjData(compiled := scene.build([], SimConfig()))
    joints = [data.joint(f"{side}_{link.name}") for link in DEFAULT_SPEC.links]
    for pose in DYNAMICS["poses"]:
        for joint, angle in zip(joints, pose["q"], strict=True):
            joint.qpos = angle
        mujoco.mj_forward(compiled, data)
        hand, grasp = data.body(f"{side}_hand"), data.site(f"{side}_grasp")
        assert hand.xpos - scene.BASES[side] == pytest.approx(pose["flange_position"], abs=5e-5)
        assert grasp.xpos - scene.BASES[side] == pytest.approx(pose["grasp_position"], abs=5e-5)
        rotation = hand.xmat.reshape(3, 3)[:, ::-1] * (-1, 1, 1)  # x down, y left, z forward
        assert abs(rotation - pose["grasp_rotation"]).max() < 5e-5
        torques = [joint.qfrc_bias[0] for joint in joints]
        assert torques == pytest.approx(pose["gravity_torque"], abs=1e-3)
