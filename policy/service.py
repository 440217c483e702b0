"""Answers wire messages with a Pi05. It remembers nothing between them."""

import resource
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import overload

import jax
import numpy as np
from msgspec.structs import replace

from policy import device
from policy.diagnosis import diagnose
from policy.engines import Batch
from policy.noise import noise_for
from policy.pi05 import Chunk, Job, Pi05
from policy.pictures import Images, pictures
from policy.resizing import get_compiled_shapes
from policy.samplers import SAMPLERS, Sampler
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from rtcore.plugins import find_class

Answer = wire.Reply | wire.Error
Single = wire.Offer | wire.Inspection | Answer


class Service:
    def __init__(self, pi: Pi05, config: PolicyConfig, sampler: str = "plain") -> None:
        """`sampler` may be anyone's, as `module:Class`. No request makes it import anything."""
        self._pi = pi
        self._samplers = SAMPLERS | {
            sampler: find_class("strategy.sampler", sampler, SAMPLERS, Sampler)
        }
        self.offer = wire.Offer(
            version=wire.VERSION,
            samplers=tuple(self._samplers),
            joints=pi.preset.joints,
            cameras=pi.preset.cameras,
            settings={
                "checkpoint": config.checkpoint,
                "tokenizer": config.tokenizer,
                "asset_id": config.asset_id,
                "robot": config.robot,
                "horizon": pi.preset.horizon,
                "delta_actions": any(pi.preset.deltas),
                "normalization": config.normalization,
                "vision_heads": pi.sizes.vision_heads,
                "state_in_prompt": pi.preset.state_in_prompt,
                "pad_state": pi.preset.pad_state,
                "border": pi.preset.border,
                "steps": pi.steps,
                "row_rate_hz": config.row_rate_hz,
                "dtype": pi.model.precision,
                "kernels": pi.engine.kernels,
                "extra_delay_ms": config.extra_delay_ms,
                "advantage": pi.sizes.advantage,
                "tasks": " ".join(pi.tasks),
            },
            model=pi.model,
            stage_counts=pi.stage_counts,
        )

    def compile(self, kinds: Iterable[wire.Sampling], batch: int = 1) -> None:
        """Leaves nothing to compile for up to `batch` requests of these kinds at a time."""
        for shape in get_compiled_shapes(self._pi.sizes.image):
            blank = [np.zeros(shape, np.uint8)] * len(self.offer.cameras)
            pictures(blank, self._pi.preset, self._pi.sizes.image)
        try:
            # Loading a program discards the CUDA graphs of the earlier ones, so a GPU repeats.
            round_count = 1 if device.is_cpu_backend() else 2
            for example in list(self.make_example_batches(kinds, batch)) * round_count:
                self._pi.engine.compile(example)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"the policy cannot serve this strategy: {error}") from error

    def make_example_batches(
        self, kinds: Iterable[wire.Sampling], max_size: int
    ) -> Iterator[Batch]:
        """Only a prefix's length is read, since `kinds` may describe another robot."""
        zeros, examples = [0.0] * len(self.offer.joints), []
        for kind in kinds:
            sampler = self._sampler(
                replace(kind, prefix=kind.prefix and [zeros] * len(kind.prefix))
            )
            examples.append((sampler, kind.candidates, kind.guidance))
        return self._pi.make_example_batches(examples, max_size)

    @overload
    def answer(self, message: wire.Hello | wire.Request) -> Single: ...
    @overload
    def answer(self, message: wire.Hello | wire.Request | wire.Batch) -> Single | list[Answer]: ...
    def answer(self, message: wire.Hello | wire.Request | wire.Batch) -> Single | list[Answer]:
        if isinstance(message, wire.Hello):
            return self.offer
        if isinstance(message, wire.Inspect):
            try:
                return self._inspect(message)
            except ValueError as error:
                return wire.Error(message.number, str(error))
        if isinstance(message, wire.Batch):
            return self.answer_batch(message.requests)
        return self.answer_batch([message])[0]

    def answer_batch(self, requests: Sequence[wire.Request]) -> list[Answer]:
        """In order. Requests for one checkpoint and one kind of sampler share a pass."""
        began, compiled = time.perf_counter(), _Compilations.count
        answers: dict[int, Answer] = {}
        passes: dict[Hashable, dict[int, Job]] = defaultdict(dict)
        for places in self._pi.groups.split([request.task for request in requests]):
            prepare_start_s = time.perf_counter()
            for i in places:
                try:
                    job = self._prepare(requests[i])
                    passes[job.kind][i] = job
                except (ValueError, TypeError) as error:  # the second, from a sampler's options
                    answers[i] = wire.Error(requests[i].number, str(error))
            prepare_ms = 1e3 * (time.perf_counter() - prepare_start_s)
            while passes:
                _, jobs = passes.popitem()
                try:
                    chunks = self._pi.run(list(jobs.values()))
                except ValueError as error:
                    answers |= {i: wire.Error(requests[i].number, str(error)) for i in jobs}
                    continue
                extras = {
                    "batch": len(jobs),
                    "compilations": _Compilations.count - compiled,
                    "infer_ms": 1e3 * (time.perf_counter() - began),
                    "prepare_ms": prepare_ms,
                    "peak_memory_mb": _peak_memory_mb(),
                }
                for i, chunk in zip(jobs, chunks, strict=True):
                    answers[i] = _reply(requests[i].number, chunk, extras)
        return [answers[i] for i in range(len(requests))]

    def _inspect(self, request: wire.Inspect) -> wire.Inspection:
        pi = self._pi
        shown = pictures(self._images(request), pi.preset, pi.sizes.image)
        pose = pi.pose(request.state)
        pi.groups.choose(request.task)
        return wire.Inspection(
            request.number,
            text="".join(pi.text(request.prompt, pose)) if pi.tokenizer else None,
            tokens=pi.tokens(request.prompt, pose),
            images={
                name: wire.Image.of(pixels.round().clip(0, 255).astype(np.uint8))
                for name, pixels in shown.items()
            },
            border=pi.preset.border,
            findings=list(diagnose(pi.groups.loaded.statistics, pi.preset, pose)),
        )

    def _images(self, request: wire.Request) -> Images:
        """Of a request that is meant for this model."""
        preset, images = self._pi.preset, request.images
        if misfit := request.misfit(self.offer, preset.optional):
            raise ValueError(misfit)
        return [images[name].pixels() if name in images else None for name in preset.cameras]

    def _prepare(self, request: wire.Request) -> Job:
        pi = self._pi
        return pi.prepare(
            images=self._images(request),
            state=request.state,
            prompt=request.prompt,
            noise=noise_for(request, pi.shape),
            sampler=self._sampler(request.sampler),
            task=request.task,
            stage=request.stage,
            guidance=request.sampler.guidance,
        )

    def _sampler(self, asked: wire.Sampling) -> Sampler:
        if asked.name not in self._samplers:
            raise ValueError(f"no sampler {asked.name!r}; there are {', '.join(self._samplers)}")
        if asked.noise_row is not None and self._pi.parameters.correlation is not None:
            raise ValueError(
                "strategy.carry_noise needs white noise, and this model's is correlated: "
                "a row's noise depends on its place in the chunk"
            )
        rows = [] if asked.prefix is None else [asked.prefix]
        try:
            return self._samplers[asked.name](*rows, **asked.options)
        except TypeError as error:
            raise ValueError(f"wrong arguments for {asked.name}: {error}") from error


def _reply(number: int, chunk: Chunk, extras: dict[str, float]) -> Answer:
    extras = {"evaluations": chunk.evaluations, "fused": int(chunk.kernels == "fused")} | extras
    extras |= {f"{stage}_ms": duration for stage, duration in chunk.stage_ms.items()}
    outputs = [chunk.candidates, *chunk.notes.values()]
    if chunk.stage_logits is not None:
        extras["stage"] = int(chunk.stage_logits.argmax())
        outputs.append(chunk.stage_logits.max(keepdims=True))
    if chunk.progress is not None:
        extras["progress"] = chunk.progress
        outputs.append(np.array(chunk.progress))
    if not all(np.isfinite(part).all() for part in outputs):
        return wire.Error(number, "the model's chunk is not finite", bad_chunk=True)
    notes = {name: note.reshape(len(note), -1).tolist() for name, note in chunk.notes.items()}
    return wire.Reply(number, chunk.candidates.tolist(), extras, notes)


class _Compilations:
    count = 0

    @classmethod
    def note(cls, event: str, duration_secs: float, **_: object) -> None:
        cls.count += event == "/jax/core/compile/backend_compile_duration"


jax.monitoring.register_event_duration_secs_listener(_Compilations.note)


def _peak_memory_mb() -> float:
    """On the accelerator if there is one, and otherwise of this process."""
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return round((on_device or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024) / 2**20)
