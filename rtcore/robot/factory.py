"""Finds `robot.driver` among the entry points."""

from importlib.metadata import entry_points

from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.robot.driver import Driver
from rtcore.robot.interface import Robot
from rtcore.robot.threaded import ThreadedRobot


def make_robot(config: Config) -> Robot:
    name, drivers = config.robot.driver, entry_points(group="rtcore.robots")
    if name not in drivers.names:
        known = ", ".join(sorted(drivers.names))
        raise ConfigError(f"robot.driver: no driver {name!r}; there are {known}")
    try:
        made: Robot | Driver = drivers[name].load()(config)
        return ThreadedRobot(config, made) if isinstance(made, Driver) else made
    except ConfigError:
        raise
    except Exception as error:  # it is anyone's code
        raise ConfigError(f"robot.driver: cannot make {drivers[name].value}: {error!r}") from error
