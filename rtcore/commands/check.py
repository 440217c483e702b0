"""`rtcore check`: the preflight alone. Nothing moves, and no motor is changed."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, nullcontext

from msgspec.structs import replace

from drivers.cameras.reader import CameraReader
from rtcore import control_socket
from rtcore.clock import WallClock
from rtcore.commands.output import show
from rtcore.commands.session import robot_of
from rtcore.config import Config
from rtcore.daemon import preflight
from rtcore.daemon.policy_task import PolicyTask
from rtcore.daemon.standby import load_standby_state, lock_buses
from rtcore.errors import Refused
from rtcore.finding import Finding
from rtcore.link.protocols import connect
from rtcore.robot import Robot

JITTER_S = 2.0
WAIT_S = 5.0  # a check should not sit out a server's start


def main(config: Config, args: Namespace) -> int:
    config = replace(
        config, run=replace(config.run, wait_seconds=min(config.run.wait_seconds, WAIT_S))
    )
    clock = WallClock(config.control)
    with (
        robot_of(config) as robot,
        closing(connect(config.policy)) as link,
        closing(CameraReader(config, robot.physical)) as cameras,
    ):
        findings = [
            *preflight.check_real_time(config.control, JITTER_S),
            *PolicyTask(config, robot, cameras, link, clock).check(lambda *_: None),
            *_check_robot(config, robot, clock),
        ]
    passed = all(finding.level != "failed" for finding in findings)
    if args.json:
        show({"passed": passed, "findings": findings}, as_json=True)
    else:
        print(*(f"{finding.level:7} {finding}" for finding in findings), sep="\n")
    return 0 if passed else 1


def _check_robot(config: Config, robot: Robot, clock: WallClock) -> Iterator[Finding]:
    try:
        load_standby_state(config, robot)
    except Refused as error:
        yield Finding("failed", "arms", str(error))
        return
    try:
        with lock_buses(config) if robot.commanded_s is None else nullcontext():
            yield from preflight.check_robot(config, robot, clock)
    except Refused as refusal:
        yield _ask_the_daemon(str(refusal))


def _ask_the_daemon(obstacle: str) -> Finding:
    """One with its torque off still has the buses, so it does the checking."""
    match list(control_socket.daemons().values()):
        case [connection]:
            control_socket.send(connection, "check")
            if failure := control_socket.receive(connection).get("error"):
                return Finding("failed", "arms", str(failure))
            return Finding("ok", "arms", "checked by the daemon, with its own configuration")
    return Finding("failed", "arms", f"not checked: {obstacle}", "check as the daemon's user")
