"""Answers the order `watch`, with all that a page shows. It runs beside the daemon's thread."""

import os

import msgspec

from rtcore import records
from rtcore.daemon.feed import Thumbnail, Watched
from rtcore.daemon.policy_task import PolicyTask
from rtcore.errors import Fault
from rtcore.robot import Cameras


def watch(task: PolicyTask, cursor: int, as_sent: bool) -> Watched:
    """`as_sent` prefers the pictures that the policy has, while it drives."""
    (config, blind), episode = task.setup, task.episode
    settings = msgspec.to_builtins(config)
    if blind or task.upcoming.blind:
        del settings["strategy"]
    sent = task.feed.sent if as_sent and task.performing else None
    try:
        pictures, trouble = _as_sent(sent) if sent else _as_taken(task.cameras), None
    except Fault as fault:
        pictures, trouble = [], str(fault)
    return Watched(
        daemon=os.getpid(),
        now_s=task.clock.now(),
        config=settings,
        joints=tuple(joint.name for joint in task.robot.joints),
        prompt=task.upcoming.config.run.prompt,
        episode=str(episode) if episode else None,
        success=task.success,
        as_sent=bool(sent),
        pictures=pictures,
        camera_trouble=trouble,
        news=task.feed.since(cursor),
    )


def _as_sent(sent: records.Request) -> list[Thumbnail]:
    images = sent.request.images.items()
    return [Thumbnail.of(name, sent.time_s, image.pixels()) for name, image in images]


def _as_taken(cameras: Cameras) -> list[Thumbnail]:
    view = cameras.view()
    return [Thumbnail.of(name, view.time_s, pixels) for name, pixels in view.pictures().items()]
