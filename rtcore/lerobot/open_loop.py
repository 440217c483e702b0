"""Asks a policy about moments of demonstrations, and sets its rows beside what was done."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import asdict, replace
from tqdm import tqdm

from rtcore import wire
from rtcore.arrays import Floats, resampled
from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.exchange import make_request
from rtcore.lerobot.matching import camera_keys, joint_columns
from rtcore.lerobot.reader import Dataset, Moment
from rtcore.lerobot.suspects import NOTHING, Suspect, suspects
from rtcore.lerobot.verdict import Verdict, judge
from rtcore.link.client import PATIENCE_S, Ask, reply_to
from rtcore.robot import Joint


class Report(Verdict, frozen=True):
    samples: int
    cameras: dict[str, str]
    notes: list[str]
    model: wire.Model


class OpenLoop:
    """Making one reads the moments from the dataset, and `run` asks a policy about them."""

    def __init__(
        self,
        config: Config,
        joints: Sequence[Joint],
        dataset: Dataset,
        cameras: Sequence[str],
        samples: int,
    ) -> None:
        if len(joints) != (values := len(config.robot.start_pose)):
            raise ConfigError(
                "--dataset cannot judge this policy: holding still needs an action for each of "
                f"the {values} values of robot.start_pose, and its actions are "
                f"{', '.join(joint.name for joint in joints) or 'not named'}"
            )
        self._config, self._joints, self._fps = config, joints, dataset.info.fps
        self._cameras = camera_keys(dataset, config.cameras.names, cameras)
        names, policy = [joint.name for joint in joints], config.policy
        state, action = (
            joint_columns(dataset, key, names) for key in (dataset.state_key, dataset.action_key)
        )
        self._reordered = not state == action == list(range(len(names)))
        frames = math.ceil(policy.horizon * max(self._fps / policy.row_rate_hz, 1))
        self._moments = [
            moment._replace(state=moment.state[state], actions=moment.actions[:, action])
            for moment in dataset.moments(samples, self._cameras, frames)
        ]

    def run(self, offer: wire.Offer, ask: Ask) -> Report:
        def chunks(shown: Callable[[Moment], Moment]) -> list[Floats]:
            moments = enumerate(map(shown, self._moments))
            return [_chunk(self._config, offer, ask, *numbered) for numbered in moments]

        policy, plain = self._config.policy, chunks(lambda moment: moment)
        stays = np.array([not joint.is_velocity for joint in self._joints])
        held = [np.tile(moment.state * stays, (policy.horizon, 1)) for moment in self._moments]
        found = list(suspects(self._joints, list(self._cameras), self._fps, policy.row_rate_hz))
        undone = {
            suspect.cause: self._errors(chunks(suspect.shown) if suspect.shown else plain, suspect)
            for suspect in tqdm(found, "counter-tests", disable=None, leave=False)
        }
        names = [joint.name for joint in self._joints]
        return Report(
            **asdict(judge(names, self._errors(plain), self._errors(held), undone)),
            samples=len(self._moments),
            cameras=self._cameras,
            notes=list(self._notes(offer)),
            model=offer.model,
        )

    def _errors(self, chunks: list[Floats], suspect: Suspect = NOTHING) -> Floats:
        """`[moments, joints]`, over the rows that come before the demonstration's end."""
        policy, errors = self._config.policy, []
        due = np.arange(policy.horizon) * self._fps / (suspect.row_rate_hz or policy.row_rate_hz)
        for rows, moment in zip(chunks, self._moments, strict=True):
            frames = np.arange(float(len(moment.actions)))
            done = resampled(frames, moment.actions, due[due <= frames[-1]])
            errors.append(np.abs(suspect.rows(rows, moment.state)[: len(done)] - done).mean(axis=0))
        return np.array(errors)

    def _notes(self, offer: wire.Offer) -> Iterator[str]:
        config, prompts = self._config, sorted({moment.prompt for moment in self._moments})
        if self._fps != (rate_hz := config.policy.row_rate_hz):
            yield (
                f"the dataset has {self._fps:g} fps and policy.row_rate_hz is {rate_hz:g}, so its "
                "actions were interpolated; a checkpoint that was trained on it needs the same rate"
            )
        if self._reordered:
            yield "the dataset's joints are not in the robot's order, and were taken by name"
        if not offer.stage_counts and config.run.prompt not in prompts:
            yield f"the policy got the dataset's prompts, such as {prompts[0]!r}, not run.prompt"


def _chunk(config: Config, offer: wire.Offer, ask: Ask, number: int, moment: Moment) -> Floats:
    """A staged model has no earlier votes here, so it is asked again at the stage that it sees."""
    sampler, task = wire.Sampling(guidance=config.strategy.guidance), _task(config, offer, moment)
    request = make_request(config, offer.model, number, moment.state, moment.pictures, sampler)
    request = replace(request, prompt=moment.prompt, task=task, timeout_s=PATIENCE_S)
    reply = reply_to(request, ask)
    if task is not None and (stage := round(reply.extras.get("stage", 0))):
        reply = reply_to(replace(request, stage=min(stage, offer.stage_counts[task] - 1)), ask)
    return np.array(reply.candidates[0])


def _task(config: Config, offer: wire.Offer, moment: Moment) -> int | None:
    if offer.tasks:
        if (name := moment.task or config.run.task) not in offer.tasks:
            raise ConfigError(f"the dataset shows {name}, which the model does not know")
        return offer.tasks.index(name)
    if offer.stage_counts and config.behavior.task is None:
        raise ConfigError("the model takes a task's id, so set behavior.task to the dataset's")
    return config.behavior.task if offer.stage_counts else None
