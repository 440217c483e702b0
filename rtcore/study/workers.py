"""Runs trials in other processes: on this machine's cores or GPUs, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

from rtcore.errors import BadChunk, ConfigError, Fault, Refused
from rtcore.study.plan import Study, Trial
from rtcore.study.result import Aborted, Outcome, Result
from rtcore.terminal import end_with_parent

Outcomes = Generator[tuple[Trial, Outcome | Aborted | None]]

WORKER_DIED = Aborted("its worker process died or hung, twice")
INFRASTRUCTURE_ERRORS = Aborted, Fault, MemoryError, OSError
INFRASTRUCTURE_PACKAGES = "av", "jax", "jaxlib", "mujoco", "zmq"  # as with a GPU out of memory


def run_trial(study: Study, trial: Trial) -> Outcome | Aborted:
    """An error that every trial would have ends the study, and one of the policy is its result."""
    logging.getLogger("rtcore.exchange").disabled = True  # the results count what it warns of
    try:
        outcome: Outcome = study.source.module.run(study, trial)
    except (ConfigError, Refused, ModuleNotFoundError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        if _is_infrastructure_error(error):
            return Aborted(reason)
        return Outcome(Result.crashed(trial.task, trial.instance, reason))
    return outcome


def _is_infrastructure_error(error: Exception) -> bool:
    if isinstance(error, INFRASTRUCTURE_ERRORS):
        return not isinstance(error, BadChunk)
    return type(error).__module__.partition(".")[0] in INFRASTRUCTURE_PACKAGES


class Seat(NamedTuple):
    """What one worker has to itself."""

    core: int | None = None
    gpu: int | None = None

    def take(self) -> None:
        end_with_parent(signal.SIGKILL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the study's, and no crash
        if self.core is not None:
            os.sched_setaffinity(0, [self.core])
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = str(self.gpu)


class Worker:
    """A process of its own, so that its death is put down to the right trial."""

    def __init__(self, study: Study, seat: Seat) -> None:
        self._study, self._seat = study, seat
        self._pool: ProcessPoolExecutor | None = None
        self._scene: tuple[str, ...] = ()

    def submit(self, trial: Trial) -> Future[Outcome | Aborted]:
        if (scene := self._study.scene(trial)) != self._scene:
            self.close()
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), self._seat.take
            )
            others = set(multiprocessing.active_children())
            self._pool.submit(int)  # starts it
            self._scene, self._processes = scene, set(multiprocessing.active_children()) - others
        try:
            return self._pool.submit(run_trial, self._study, trial)
        except BrokenProcessPool as error:  # it died while it was idle
            future: Future[Outcome | Aborted] = Future()
            future.set_exception(error)
            return future

    def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            for process in self._processes:
                process.kill()
            pool.shutdown(cancel_futures=True)


class Local:
    def __init__(self, study: Study, count: int | None) -> None:
        cores, gpus = sorted(os.sched_getaffinity(0)), study.file.evaluator.gpus
        if study.source.is_behavior:
            seats = [Seat(gpu=gpu) for gpu in gpus[:count]] or [Seat()] * (count or 1)
        else:
            # A third-party server may keep state between requests.
            has_server = any(setting.queries_endpoint for setting in study.settings)
            count = count or (1 if has_server else len(cores))
            seats = [Seat(core=cores[i % len(cores)]) for i in range(count)]
        self._workers = [Worker(study, seat) for seat in seats]

    def run(self, trials: Sequence[Trial]) -> Outcomes:
        waiting, idle = deque(trials), list(self._workers)
        busy: dict[Future[Outcome | Aborted], tuple[Worker, Trial, bool]] = {}
        while waiting or busy:
            while waiting and idle:
                worker, trial = idle.pop(), waiting.popleft()
                busy[worker.submit(trial)] = worker, trial, False
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, trial, again = busy.pop(future)
                died = isinstance(future.exception(), BrokenProcessPool)
                if died:
                    worker.close()
                if died and not again:  # it may have been killed for another's sake
                    busy[worker.submit(trial)] = worker, trial, True
                    continue
                idle.append(worker)
                yield trial, WORKER_DIED if died else future.result()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class Cluster:
    """Results and snapshots come back through Ray, so the machines need share no disk."""

    def __init__(self, study: Study, address: str) -> None:
        import ray

        try:
            ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
        except (ConnectionError, ValueError) as error:
            raise ConfigError(f"--ray: {error}") from error
        source, self._ray, self._study = study.source, ray, study
        # Ray would end a process that has used a GPU, and so load the model for every trial.
        calls = int(source.keeps_scene)
        options = {"num_gpus": int(source.is_behavior), "max_calls": calls, "max_retries": 1}
        self._remote = ray.remote(**options)(run_trial)

    def run(self, trials: Sequence[Trial]) -> Outcomes:
        ray, study = self._ray, self._ray.put(self._study)
        busy: dict[Any, Trial] = {self._remote.remote(study, trial): trial for trial in trials}
        while busy:
            (done,), _ = ray.wait(list(busy))
            trial = busy.pop(done)
            try:
                yield trial, ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
                yield trial, WORKER_DIED

    def close(self) -> None:
        self._ray.shutdown()
