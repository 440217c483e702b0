"""The pictures and the state whose inputs to the model are shown."""

import logging
from contextlib import closing
from typing import NamedTuple

import numpy as np

from drivers.cameras.reader import CameraReader
from rtcore import records
from rtcore.arrays import Pixels
from rtcore.clock import WallClock
from rtcore.config import Config
from rtcore.daemon.preflight import await_cameras
from rtcore.episode import read_episode
from rtcore.errors import ConfigError, Fault

log = logging.getLogger(__name__)

DEVICES_S, PUBLISHED_S = 5.0, 0.5  # timeouts for the first frames


class Observation(NamedTuple):
    source: str
    pictures: dict[str, Pixels]
    state: tuple[float, ...]
    task: int | None = None


def observe(config: Config, episode: str | None) -> Observation:
    """An episode's first request, or else what the cameras see, or else colour bars."""
    if episode:
        return _recorded(episode)
    cameras, pose = config.cameras, config.robot.start_pose
    try:
        return Observation("the cameras, and robot.start_pose", _live(config), pose)
    except (Fault, ModuleNotFoundError) as error:
        log.info("showing colour bars, since %s", error)
    bars = 7 - np.arange(cameras.width) * 7 // cameras.width  # from white, and none is black
    row = (255 * (bars[:, None] >> np.arange(3) & 1)).astype(np.uint8)
    pictures = dict.fromkeys(cameras.names, np.tile(row, (cameras.height, 1, 1)))
    return Observation("colour bars, and robot.start_pose", pictures, pose)


def _recorded(episode: str) -> Observation:
    for record in read_episode(episode):
        if isinstance(record, records.Request):
            request = record.request
            pictures = {name: image.pixels() for name, image in request.images.items()}
            return Observation(episode, pictures, tuple(request.state), request.task)
    raise ConfigError(f"--episode: {episode} holds no request")


def _live(config: Config) -> dict[str, Pixels]:
    wait_s = DEVICES_S if config.cameras.devices else PUBLISHED_S
    with closing(CameraReader(config, physical=False)) as cameras:
        return await_cameras(cameras, WallClock(config.control), wait_s, lambda: None).pictures()
