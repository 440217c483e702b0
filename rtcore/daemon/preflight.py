"""What is checked before every start, and by `rtcore check`. Each finding comes with its remedy."""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rtcore import wire
from rtcore._native import Executor, Workspace
from rtcore.clock import Clock, make_ticker
from rtcore.config import CamerasConfig, Config, ControlConfig
from rtcore.episode.summary import Spread
from rtcore.errors import Fault, Refused
from rtcore.exchange import make_request
from rtcore.finding import Finding, Level, require_no_failure
from rtcore.link.abilities import UNKNOWN
from rtcore.link.client import PATIENCE_S, TRIAL_NUMBER, Link, answers
from rtcore.link.handshake import unchecked
from rtcore.motion.limits import check_joint_positions
from rtcore.robot import Cameras, Robot, View
from rtcore.strategy.sampling import examples
from rtcore.strategy.schedules import make_schedule

log = logging.getLogger(__name__)

LEAP_RAD = 0.7
LEAST_DISK_MB, AMPLE_DISK_MB = 200, 2000
TRIAL_S = 30.0
FRAME_RATE_TIMEOUT_S, MIN_FRAME_RATE_RATIO = 3.0, 0.9
LIMITS_FILE = "/etc/security/limits.conf"


def require(findings: Iterable[Finding]) -> None:
    """Shows them all, and raises `Refused` if any has failed."""
    findings = list(findings)
    for finding in findings:
        log.log(
            logging.INFO if finding.level == "ok" else logging.WARNING,
            "%-7s %s",
            finding.level,
            finding,
        )
    require_no_failure(findings)


def check_workspace(config: Config, robot: Robot) -> Iterator[Finding]:
    if robot.physical and robot.guarded and config.workspace is None:
        remedy = "measure and set workspace.table_height and workspace.bases"
        yield Finding("failed", "workspace", "physical arms must say where they stand", remedy)


def check_robot(config: Config, robot: Robot, clock: Clock) -> Iterator[Finding]:
    yield from check_workspace(config, robot)
    findings = list(robot.inspect(clock))
    yield from findings
    if any(finding.level == "failed" for finding in findings):
        return
    yield check_joint_positions(config, robot.joints, robot.measure(clock))


def check_disk(config: Config) -> Finding:
    folder = Path(config.run.output_dir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        free_mb = shutil.disk_usage(folder).free // 2**20
    except OSError as error:
        return Finding("failed", "disk", str(error), "set run.output_dir to a folder of yours")
    detail = f"{free_mb:,} MB free in {folder}"
    if free_mb >= AMPLE_DISK_MB:
        return Finding("ok", "disk", detail)
    remedy = "make room, or set run.output_dir"
    return Finding("failed" if free_mb < LEAST_DISK_MB else "warning", "disk", detail, remedy)


def check_real_time(control: ControlConfig, seconds: float = 0) -> Iterator[Finding]:
    """Tries the tick's thread without a robot. Given `seconds`, also measures its jitter."""
    executor = Executor((), [], 1 / control.rate_hz, 1, Workspace(0, 0, []))
    ticker = make_ticker(executor, control)
    time.sleep(seconds)
    ticker.stop()
    missing = {}
    if control.priority and not ticker.has_priority:
        missing["real-time priority"] = f"add '@GROUP - rtprio 99' to {LIMITS_FILE}"
    if ticker.has_priority and not ticker.is_pinned:
        missing["pinning"] = "set control.cpu to a core that this process may use"
    if not ticker.has_locked_memory:
        missing["locked memory"] = f"add '@GROUP - memlock unlimited' to {LIMITS_FILE}"
    if missing:
        detail = f"no {' or '.join(missing)}, so ticks may come late under load"
        yield Finding("warning", "real time", detail, ", and ".join(missing.values()))
    else:
        yield Finding("ok", "real time", "granted")
    if seconds:
        ticks = executor.drain()
        starts_s = ticks["time_s"] + ticks["late_s"]
        error = Spread.of(abs(np.diff(starts_s) - executor.period_s), 1e6)
        detail = f"period error p50 {error.p50:g}, p99 {error.p99:g}, max {error.max:g} µs"
        if error.p99 < 1000:
            yield Finding("ok", "jitter", detail)
        else:
            yield Finding("warning", "jitter", detail, "grant real-time rights, or free a core")


def await_cameras(cameras: Cameras, clock: Clock, seconds: float, idle: Callable[[], None]) -> View:
    """Raises `Refused` if they are not all fresh in that time."""
    deadline_s = clock.now() + seconds
    while True:
        try:
            return cameras.view()
        except Fault as fault:
            if clock.now() > deadline_s:
                raise Refused(str(fault)) from fault
        clock.sleep(0.02)
        idle()


def check_frame_rates(
    config: CamerasConfig, cameras: Cameras, clock: Clock, poll_callback: Callable[[], None]
) -> Iterator[Finding]:
    """Compare each device's measured rate with `config.rate_hz`. Raises `Refused` if one fails."""
    deadline_s = clock.now() + FRAME_RATE_TIMEOUT_S
    while True:
        view = await_cameras(cameras, clock, deadline_s - clock.now(), poll_callback)
        if None not in view.frame_rates_hz.values() or clock.now() > deadline_s:
            break
        clock.sleep(0.02)
        poll_callback()
    for name, rate_hz in view.frame_rates_hz.items():
        if rate_hz is None:
            raise Refused(f"camera {name} fails repeatedly, so its frame rate cannot be measured")
        subject, detail = f"camera {name}", f"{rate_hz:.1f} Hz"
        if rate_hz >= MIN_FRAME_RATE_RATIO * config.rate_hz:
            yield Finding("ok", subject, detail)
        else:
            remedy = (
                "add light or shorten the exposure, connect it to another USB controller, "
                "or reduce cameras.width and cameras.height"
            )
            detail += f", but cameras.rate_hz is {config.rate_hz}"
            yield Finding("warning", subject, detail, remedy)


def check_offer(config: Config, offer: wire.Offer) -> Finding:
    """Of one that has passed the handshake."""
    if offer.model.origin != UNKNOWN:
        return Finding("ok", "policy", f"weights {offer.model.weights} on {offer.model.device}")
    detail = f"the server does not state {', '.join(unchecked(config, offer))}"
    return Finding("warning", "policy", detail, "make sure that it was trained for this robot")


def try_policy(
    config: Config, robot: Robot, model: wire.Model, view: View, link: Link, clock: Clock,
    idle: Callable[[], None],
) -> Iterator[Finding]:  # fmt: skip
    """Sends each kind of request that the strategy has, so that none compiles during an episode."""
    pose, age_s = config.robot.start_pose, clock.now() - view.time_s
    trials, stranger = examples(config), model.origin == UNKNOWN
    misfit: Level = "failed" if robot.physical else "warning"
    wait_s = PATIENCE_S if stranger else TRIAL_S  # it may compile now, and would not say so
    for tried, sampler in enumerate(trials, 1):
        began_s, number = clock.now(), TRIAL_NUMBER + tried
        link.send(make_request(config, model, number, pose, view.pictures(), sampler))
        ours = (
            a for a in answers(link, wait_s, idle) if getattr(a, "number", -1) in (number, None)
        )
        if not isinstance(answer := next(ours, None), wire.Reply):
            reason = getattr(answer, "reason", f"no reply in {wait_s:g} s")
            yield Finding(
                "failed", "delay", f"a trial request failed: {reason}", "see the server's log"
            )
            return
        first_row = answer.candidates[0][0]
        if tried == len(trials) < 3 and (stranger or answer.extras.get("compilations")):
            trials.append(sampler)  # that one's time says nothing
    schedule, latency_s = make_schedule(config), age_s + clock.now() - began_s
    d, detail = schedule.delay_rows(latency_s), f"{1e3 * latency_s:.0f} ms"
    if problem := schedule.infeasibility(latency_s):
        remedy = "use a faster policy host, fewer policy.steps, or policy.jpeg_quality"
        yield Finding(misfit, "delay", f"{detail}: {problem}", remedy)
    else:
        yield Finding("ok", "delay", f"{detail}, so d = {d}")
    if stranger and (leaps := _leaps(robot, pose, first_row)):
        remedy = "give absolute targets in the robot's units and order, which go on from the state"
        yield Finding(misfit, "chunk", f"it begins far from the state: {leaps}", remedy)


def _leaps(robot: Robot, state: Sequence[float], row: Sequence[float]) -> str:
    """Offsets, degrees or another order of joints show in a chunk's first row."""
    return ", ".join(
        f"{joint.name} at {target:.2f} for {position:.2f}"
        for joint, position, target in zip(robot.joints, state, row, strict=False)
        if not joint.is_gripper and abs(target - position) > LEAP_RAD
    )
