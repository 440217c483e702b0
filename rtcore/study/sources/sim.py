"""Our simulator in lockstep, with the executor, driver and strategy that real arms get."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from drivers.sim import state
from drivers.sim.rig import Machines, Rig, at_start_pose
from drivers.sim.tasks import TASKS, find_task
from rtcore import records, snapshot, wire
from rtcore.config import Config
from rtcore.episode.journal import Journal
from rtcore.episode.summary import Summary
from rtcore.episode.video import H264
from rtcore.errors import ConfigError, Fault
from rtcore.link.client import Answer
from rtcore.link.handshake import handshake
from rtcore.local_policy import shared_service
from rtcore.lockstep import Answerer, SimulatedLink
from rtcore.plan import Plan
from rtcore.robot import Picture
from rtcore.rollout import Rollout
from rtcore.scoring import Score
from rtcore.snapshot import SnapshotRejected
from rtcore.strategy import saved
from rtcore.study.plan import Setting, Study, Trial
from rtcore.study.result import STEP_HZ, Aborted, Metrics, Outcome
from rtcore.study.rollout import play, policy_state
from rtcore.study.server import connect_server
from rtcore.study.sources import response

NAME = "rtcore sim"
TOLERANCE_M = 1e-9


class Scene(Struct, frozen=True):
    machines: Machines
    plan: Plan | None
    began_s: float
    positions: dict[str, list[float]]


class Snapshot(snapshot.Snapshot, frozen=True, kw_only=True):
    scene: Scene


def check(study: Study) -> None:
    if unknown := [task for task in study.file.panel.tasks if task not in TASKS]:
        raise ConfigError(f"panel.tasks: no {', '.join(unknown)}; there are {', '.join(TASKS)}")
    for setting in study.settings:
        if setting.config.robot.driver != "yam" or setting.config.robot.bench:
            raise ConfigError(f"{setting.name}: the simulator needs YAM arms, without robot.bench")


def run(study: Study, trial: Trial) -> Outcome:
    config = study.config(trial)
    seconds = study.file.panel.time_limit * find_task(trial.task).script_s
    file = study.file
    with (
        _open_policy(trial.setting, config) as answer,
        closing(SimEpisode(config, answer, seconds, file.record, file.response)) as episode,
    ):
        if trial.snapshot:
            moment = Snapshot.decode(trial.snapshot)
            episode.restore(replace(moment, policy=policy_state(trial, moment.policy)))
        else:
            episode.reset()
        result, snapshots = play(study, trial, episode)
    return Outcome(replace(result, metrics=result.metrics | episode.response), snapshots)


@contextmanager
def _open_policy(setting: Setting, config: Config) -> Iterator[Answerer]:
    """A request that gets no chunk aborts the rollout, which would otherwise count as a failure."""

    def answer_or_abort(message: wire.Hello | wire.Request) -> Answer:
        try:
            response = answer(message)
        except Fault as error:  # which `SimEpisode.step` would attribute to the robot
            raise Aborted(str(error)) from error
        if isinstance(response, wire.Error) and not response.bad_chunk:
            raise Aborted(f"a request to the policy failed: {response.reason}")
        return response

    with (
        connect_server(setting, config)
        if setting.queries_endpoint
        else nullcontext(shared_service(config).answer)
    ) as answer:
        yield answer_or_abort


class SimEpisode:
    """`reset` or `restore` comes first, once. A fault ends it, with the credit that it has."""

    def __init__(
        self, config: Config, answer: Answerer, seconds: float, record: bool, response: bool = False
    ) -> None:
        self._config, self._recorded = config, record
        self._video = H264(STEP_HZ)
        self._limit = math.ceil(seconds * STEP_HZ)
        self._opened = ExitStack()
        self._rig = self._opened.enter_context(closing(Rig(config)))
        self._sim, self.world = self._rig.sim, self._rig.sim.world
        self._link = SimulatedLink(config, answer, self._sim)
        self._answer, self._response_wanted = answer, response
        self.response: Metrics = {}
        self._goals = {str(goal): goal for goal in self.world.task.goals}

    @property
    def progress(self) -> float | None:
        return self._rollout.exchange.progress

    def reset(self) -> None:
        self._begin(at_start_pose(self._config))
        self.world.place(self._config.run.seed)
        self._began_s, self.score = self._sim.now(), Score((tuple(self._goals),), self._holding())

    def restore(self, moment: Snapshot) -> None:
        scene, policy = moment.scene, saved.decode(moment.policy)
        if (moment.evaluator, moment.task) != (NAME, self._config.run.task):
            raise ConfigError(f"the snapshot is of {moment.task} in {moment.evaluator}")
        try:
            self._begin(scene.machines)
        except (ValueError, KeyError) as error:
            raise SnapshotRejected(f"the snapshot does not fit this bench: {error}") from error
        self._began_s, self.score = scene.began_s, moment.score
        found = state.positions(self.world)
        changed = sorted(self._holding() ^ moment.score.holding) + [
            f"position of {name}"
            for name, place in scene.positions.items()
            if not np.allclose(found.get(name, np.nan), place, rtol=0, atol=TOLERANCE_M)
        ]
        if changed:
            raise SnapshotRejected(f"the restore changed: {', '.join(changed)}")
        self._rollout.exchange.restore(policy)
        if scene.plan:
            self._rollout.play(scene.plan)
        if policy.in_flight:
            self._link.deliver(policy.in_flight, policy.due_s)

    def step(self) -> None:
        score, sim = self.score, self._sim
        step, faulted = score.steps + 1, False
        until_s = self._began_s + step / STEP_HZ
        if self._recorded:
            for camera, pixels in sim.view().pictures().items():
                self._journal.add(self._video.encode(Picture(camera, sim.now(), pixels)))
        try:
            while sim.now() < until_s:
                self._rollout.step(until_s)
            self.controller.poll()
        except Fault as fault:
            faulted = True
            self.note("fault", str(fault))
        flips, success = score.flips_to(self._holding(), step), self.world.success
        done = success or faulted or step >= self._limit
        self.score = replace(score, flips=flips, steps=step, success=success, done=done)

    def snapshot(self) -> bytes:
        run, exchange = self._config.run, self._rollout.exchange
        query = exchange.schedule.query
        awaited = self._link.awaited(query.number if query else None)
        policy = exchange.save(self.score.steps, self.controller.command, *awaited)
        machines, positions = self._rig.capture(), state.positions(self.world)
        return Snapshot(
            evaluator=NAME,
            task=run.task,
            instance=run.seed,
            score=self.score,
            policy=saved.encode(policy),
            scene=Scene(machines, self._rollout.plan, self._began_s, positions),
        ).encode()

    def offset(self, x: float, y: float, yaw: float) -> None:
        self.world.shift(-complex(x, y), -yaw)

    def note(self, name: str, detail: str) -> None:
        self._record(records.Event(self._sim.now(), name, detail))

    def finish(self) -> Summary:
        self._journal.tally.success = self.score.success
        self._journal.close()
        return self._journal.summary()

    def close(self) -> None:
        self._opened.close()

    def _begin(self, machines: Machines) -> None:
        config, sim, robot = self._config, self._sim, self._rig.robot
        offer = handshake(config, robot, self._link)
        self._rig.restore(machines)
        self.controller = controller = self._rig.controller
        self._journal = Journal(config, robot.joints, offer, sim.now(), recorded=self._recorded)
        self._opened.callback(self._journal.close)
        self._rollout = Rollout(config, controller, sim, self._link, offer, self._record, False)
        controller.on_ticks = self._journal.add_ticks
        self.note("running", "")

    def _holding(self) -> frozenset[str]:
        return frozenset(name for name, goal in self._goals.items() if self.world.holds(goal))

    def _record(self, record: records.Record) -> None:
        self._journal.add(record)
        if self._response_wanted and isinstance(record, records.Request) and record.executed_rows:
            self._response_wanted = False  # only at the first seam
            request, strategy = record.request, self._rollout.exchange.strategy
            due_s = self._sim.now() + self._link.latency(request)
            self.response = response.measure(self._rig, self._answer, strategy, request, due_s)
