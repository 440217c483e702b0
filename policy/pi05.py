"""A loaded Pi05: from an observation to a chunk, both in the robot's units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from policy import engines, passes, stages
from policy.groups import Groups
from policy.layout import Sizes
from policy.parameters import Parameters
from policy.pictures import Images, pictures
from policy.presets import Preset
from policy.prompt import Tokenizer, prompt_parts, state_tokens
from policy.samplers import Plain, Sampler
from policy.transforms import ActionSpace
from rtcore.arrays import Floats
from rtcore.wire import Model

EXAMPLE_TOKEN_COUNT = 72  # as many as a short task and 14 joints take


class Chunk(NamedTuple):
    candidates: Floats  # [count, horizon, joints], absolute
    evaluations: int  # for all of them
    notes: dict[str, Floats]  # what the sampler noted, for each
    stage_logits: Floats | None  # -inf beyond the task's stages
    progress: float | None
    kernels: str  # "fused" or "portable"
    stage_ms: dict[str, float]  # of vision, language and expert, for the whole batch

    @property
    def actions(self) -> Floats:
        return np.asarray(self.candidates[0])


class Job(NamedTuple):
    """An observation that is validated, resized and tokenized."""

    sampler: Sampler
    pose: Floats
    request: engines.Request

    @property
    def kind(self) -> tuple[Any, ...]:
        """Jobs of one kind can share a batch."""
        return type(self.sampler), self.request.signature


@dataclass(frozen=True, eq=False, repr=False)
class Pi05:
    sizes: Sizes
    groups: Groups
    tokenizer: Tokenizer | None  # a stock model has this,
    stage_counts: tuple[int, ...]  # and a staged one these
    preset: Preset
    steps: int
    model: Model
    tasks: tuple[str, ...] = ()  # their names, if it has any. Without a task it does the first
    engine: engines.Engine = field(default_factory=engines.Engine)

    @property
    def parameters(self) -> Parameters:
        return self.groups.loaded.parameters

    @property
    def shape(self) -> tuple[int, int]:
        """Of the model's chunk, and of its noise."""
        return self.preset.horizon, self.sizes.action_width

    @property
    def space(self) -> ActionSpace:
        return ActionSpace(self.groups.loaded.statistics.actions, self.preset, self.shape)

    def infer(
        self,
        images: Images,
        state: ArrayLike,
        prompt: str | None = None,
        noise: ArrayLike | None = None,
        sampler: Sampler | None = None,
        *,
        task: int | None = None,
        stage: int = 0,
        guidance: float = 1.0,
    ) -> Chunk:
        """`images` are in the preset's order, with None for a camera that is masked.

        A stock model reads `prompt`, and a staged one `task` and `stage`. `noise` is white, and
        a stack of noises gives as many candidates, in one batched pass on one cache.
        """
        if noise is None:
            noise = np.random.default_rng().standard_normal(self.shape)
        job = self.prepare(images, state, prompt, noise, sampler or Plain(), task, stage, guidance)
        return self.run([job])[0]

    def prepare(
        self,
        images: Images,
        state: ArrayLike,
        prompt: str | None,
        noise: ArrayLike,
        sampler: Sampler,
        task: int | None,
        stage: int,
        guidance: float,
    ) -> Job:
        """Checks the arguments of `infer`, loads the task's checkpoint, and prepares the inputs."""
        pose = self.pose(state)
        noise = _finite("noise", noise, (*np.shape(noise)[:-2][:1], *self.shape))
        task = 0 if task is None and self.tasks else task
        place = stages.place(self.stage_counts, task, stage) if self.stage_counts else None
        beta = self._guidance(guidance)
        self.groups.choose(task)
        condition = sampler.condition(partial(self.space.to_model, state=pose))
        tokens = self.tokens(prompt, pose)
        fitted = np.stack(list(pictures(images, self.preset, self.sizes.image).values()))
        inputs = passes.SamplingInputs(noise.reshape(-1, *self.shape), condition, beta)
        return Job(sampler, pose, engines.Request(fitted, tokens, place, inputs))

    def run(self, jobs: Sequence[Job]) -> list[Chunk]:
        """Runs jobs of one kind, prepared with the checkpoint now loaded, as one batch."""
        outputs, kernels = self.engine.run(self.make_batch(jobs))
        stage_ms, chunks = outputs.get_stage_ms(), []
        for job, (sampled, notes), heads in zip(jobs, outputs.sampled, outputs.heads, strict=False):
            guided = job.request.inputs.guidance is not None
            evaluations = len(sampled) * job.sampler.passes * self.steps * (2 if guided else 1)
            logits, progress = heads or (None, None)
            progress = None if progress is None else float(progress)
            actions = self.space.to_robot(sampled, job.pose)
            chunks.append(Chunk(actions, evaluations, notes, logits, progress, kernels, stage_ms))
        return chunks

    def make_batch(self, jobs: Sequence[Job]) -> engines.Batch:
        return engines.Batch(
            [job.request for job in jobs],
            self.parameters,
            type(jobs[0].sampler),
            self.steps,
            len(self.preset.joints),
            self.sizes.head,
            self.preset.prompt_slots,
        )

    def make_example_batches(
        self, kinds: Sequence[tuple[Sampler, int, float]], max_size: int
    ) -> Iterator[engines.Batch]:
        """Yield seeded inputs in each shape that a server compiles.

        These are all sets of cameras, and up to `max_size` requests of each of `kinds`, which are
        (sampler, candidate count, guidance).
        """
        preset, rng = self.preset, np.random.default_rng(0)
        state = np.zeros(len(preset.observed))
        to_model = partial(self.space.to_model, state=state)
        # What the model cannot do is rejected before the slow part.
        checked = [(kind.condition(to_model), self._guidance(beta)) for kind, _, beta in kinds]
        place = stages.place(self.stage_counts, 0, 0) if self.stage_counts else None
        length = self.sizes.action_width if place else min(EXAMPLE_TOKEN_COUNT, preset.prompt_slots)

        def make_job(sampler: Sampler, count: int, camera_count: int, *rest: Any) -> Job:
            blocks = rng.integers(256, size=(len(preset.cameras), 6, 8, 3), dtype=np.uint8)
            images = list(pictures(list(blocks), preset, self.sizes.image).values())[:camera_count]
            tokens = rng.integers(self.sizes.vocabulary, size=length).tolist()
            inputs = passes.SamplingInputs(rng.normal(size=(count, *self.shape)), *rest)
            return Job(sampler, state, engines.Request(np.stack(images), tokens, place, inputs))

        camera_counts = [len(preset.cameras) - i for i in range(len(preset.optional) + 1)]
        sizes = [2**i for i in range((max_size - 1).bit_length() + 1)]
        for cameras, size in product(camera_counts, sizes):
            for (sampler, count, _), rest in zip(kinds, checked, strict=True):
                yield self.make_batch(
                    [make_job(sampler, count, cameras, *rest) for _ in range(size)]
                )

    def pose(self, state: ArrayLike) -> Floats:
        return _finite("state", state, (len(self.preset.observed),))

    def text(self, prompt: str | None, state: Floats) -> tuple[str, ...]:
        """What a stock model reads, in the parts that are encoded apart."""
        if prompt is None:
            raise ValueError("a stock model needs a prompt")
        values = self._normalised(state)
        if self.preset.pad_state:
            values = np.pad(values, (0, self.sizes.action_width - len(values)))
        return prompt_parts(prompt, values if self.preset.state_in_prompt else None)

    def tokens(self, prompt: str | None, state: Floats) -> list[int]:
        if self.tokenizer is None:
            return state_tokens(self._normalised(state), self.sizes.action_width)
        tokens = self.tokenizer(*self.text(prompt, state))
        if len(tokens) > self.preset.prompt_slots:
            raise ValueError(
                f"the prompt and state take {len(tokens)} tokens, "
                f"but the model has room for {self.preset.prompt_slots}"
            )
        return tokens

    def _guidance(self, guidance: float) -> float | None:
        if guidance == 1:
            return None
        if not self.sizes.advantage:
            raise ValueError(
                f"strategy.guidance is {guidance:g}, but the model has no advantage input"
            )
        return float(_finite("guidance", guidance, ()))

    def _normalised(self, state: Floats) -> Floats:
        return self.groups.loaded.statistics.state.normalise(self.preset.state(state))


def _finite(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array
