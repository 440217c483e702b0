"""`rtcore jog`: one joint, slowly out and back."""

from argparse import Namespace

from rtcore.clock import WallClock
from rtcore.commands.output import show
from rtcore.commands.session import robot_of, run_daemon
from rtcore.config import Config
from rtcore.daemon.jog_task import JogTask
from rtcore.errors import ConfigError


def main(config: Config, args: Namespace) -> int:
    if not 0 < abs(args.by) <= 1:
        raise ConfigError("--by must be between -1 and 1, and not 0")
    with robot_of(config) as robot:
        clock = WallClock(config.control)
        task = JogTask(robot, clock, args.joint or robot.joints[0].name, args.by)
        status = run_daemon(config, robot, clock, task, yes=args.yes)
    show(task.report(), args.json)
    return status
