"""`rtcore run`: the daemon, with the policy as its task."""

from argparse import Namespace
from contextlib import closing

from drivers.cameras.reader import CameraReader
from rtcore.clock import WallClock
from rtcore.commands.output import show
from rtcore.commands.session import robot_of, run_daemon
from rtcore.config import Config
from rtcore.daemon.policy_task import PolicyTask
from rtcore.errors import ConfigError
from rtcore.link.protocols import connect


def main(config: Config, args: Namespace) -> int:
    with (
        robot_of(config) as robot,
        closing(connect(config.policy)) as link,
        closing(CameraReader(config, robot.physical)) as cameras,
    ):
        if robot.physical and args.exit_on_fault:
            raise ConfigError("--exit-on-fault is for simulated arms")
        clock = WallClock(config.control)
        task = PolicyTask(config, robot, cameras, link, clock, args.seconds, args.shadow)
        status = run_daemon(
            config, robot, clock, task,
            yes=args.yes, is_persistent=args.daemon, exit_on_fault=args.exit_on_fault,
        )  # fmt: skip
    summary = task.summary()
    if summary and task.setup.blind:
        show({"episode": summary.episode, "faults": summary.faults}, args.json)
    elif summary or args.json:
        show(summary or {"episode": None}, args.json)
    return 1 if status or (summary and summary.faults and not args.daemon) else 0
