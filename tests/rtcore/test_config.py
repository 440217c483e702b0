import re

import msgspec
import pytest

from rtcore.cli import main
from rtcore.config import Section
from rtcore.config_file import load_config, shipped
from rtcore.motion.limits import joint_limits
from rtcore.robot import make_robot
from tests.support import ROOT


def limits_of(config):
    return joint_limits(config, make_robot(config).joints)


def test_whole_numbers_in_a_list_of_options_stay_whole():
    options = load_config("configs/sim.toml", ["robot.options.ids=[1, 2.5]"]).robot.options
    assert list(map(type, options["ids"])) == [int, float]


def test_the_demo_and_the_real_experiment_share_their_settings():
    sim, real = load_config("configs/sim.toml"), load_config("configs/yam_pi05_paint.toml")
    assert (sim.strategy, sim.control, sim.limits) == (real.strategy, real.control, real.limits)
    assert msgspec.structs.replace(real.policy, checkpoint=None) == sim.policy
    assert (real.policy.horizon, real.policy.steps, real.policy.row_rate_hz) == (50, 10, 30)
    assert (real.strategy.execute_rows, real.strategy.initial_delay_rows) == (12, 10)
    assert make_robot(real).physical
    assert not make_robot(sim).physical
    assert limits_of(real)[1].upper == 3.66519


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("limits.velocty=1", "did you mean limits.velocity"),
        ("stratgy.name=paint", "did you mean strategy"),
        ("limits.gripper.speed=1", "limits.gripper.speed"),
        ("strategy.name=pain", "did you mean paint"),
        ("limits.velocity=nan", "limits.velocity"),
        ("limits.velocity=inf", "limits.velocity"),
        ("limits.acceleration=0", "limits.acceleration"),
        ("limits.jerk=[1, 1, -1, 1, 1, 1]", "limits.jerk[2]"),
        ("limits.velocity=[1, 1]", "limits.velocity"),
        ("limits.upper=[9, 9, 9, 9, 9, 9]", "limits.upper"),
        ("robot.start_pose=[0]", "robot.start_pose"),
        ("limits.upper=[1, 1, 1, 1, 1, 1]", "robot.start_pose"),
        ("strategy.execute_rows=45", "strategy.execute_rows"),
        ("policy.horizon=16", "policy.horizon"),
        ("policy.endpoint=tcp://0.0.0.0:8600", "policy.endpoint"),
        ("robot.buses={left = 'can0', right = 'can0'}", "robot.buses"),
        ("robot.driver=franka", "robot.driver"),
        ("control.rate_hz=1000", "control.rate_hz"),
        ("run.seed.x=1", "run.seed.x"),
        ("run.seed", "run.seed"),
    ],
)
def test_a_bad_configuration_exits_with_2_and_names_the_key(override, named, caplog):
    assert main(["run", "configs/sim.toml", "--set", override]) == 2
    assert named in caplog.text


@pytest.mark.parametrize("content", [None, b"[run", b"\xff\xfe"])
def test_an_unreadable_file_exits_with_2(tmp_path, content, caplog):
    if content:
        (tmp_path / "bad.toml").write_bytes(content)
    assert main(["sim", str(tmp_path / "bad.toml")]) == 2
    assert "bad.toml" in caplog.text


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "windows.toml"
    path.write_text(shipped("sim.toml").read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert load_config(path) == load_config("configs/sim.toml")


def test_text_stays_text_in_an_override(configure):
    config = configure("run.output_dir=2027", "run.prompt=true", "strategy.name=PAINT")
    assert (config.run.output_dir, config.run.prompt, config.strategy.name) == (
        "2027",
        "true",
        "paint",
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0.5, [0.5] * 6 + [2.5]),
        ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 2.5]),
        ([1, 2, 3, 4, 5, 6] * 2, [1, 2, 3, 4, 5, 6, 2.5]),
        ([1, 2, 3, 4, 5, 6, 7] * 2, [1, 2, 3, 4, 5, 6, 7]),
    ],
)
def test_a_limit_is_one_number_or_one_for_each_joint(configure, given, expected):
    limits = limits_of(configure(f"limits.velocity={given}"))
    assert [joint.velocity for joint in limits] == expected * 2


def test_every_key_is_documented():
    def keys(section, prefix):
        for name, value in msgspec.structs.asdict(section).items():
            yield from (
                keys(value, f"{prefix}{name}.") if isinstance(value, Section) else [prefix + name]
            )

    page = (ROOT / "docs/configuration.md").read_text("utf-8")
    assert set(keys(load_config("configs/sim.toml"), "")) <= set(re.findall(r"`([\w.]+)`", page))
