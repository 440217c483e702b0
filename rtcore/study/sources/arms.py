"""Real arms. An operator is led through the trials, and is not told which setting each has."""

import json
import signal
import sys
import termios
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from rtcore import control_socket
from rtcore.config import Config
from rtcore.config_file import differences, flattened, overridden
from rtcore.daemon.desk import RUN_KEYS
from rtcore.episode.mark import write_mark
from rtcore.episode.summary import Summary
from rtcore.errors import ConfigError, Refused
from rtcore.lifecycle import MOVING, State
from rtcore.stored import write_whole
from rtcore.study.plan import Study, Trial
from rtcore.study.result import STEP_HZ, Outcome, Result
from rtcore.study.workers import Outcomes

WATCH_S = 0.2
VOIDED = "voided.jsonl"


class Voided(msgspec.Struct):
    setting: str
    task: str
    instance: int
    episode: str | None


def check(study: Study) -> None:
    """The daemon and the server stay up, so they must have all that a trial cannot change."""
    running = msgspec.convert(_order("config")["config"], Config)
    for setting in study.settings:
        possible = overridden(running, _format_overrides(setting.config))
        if keys := set(differences(possible, setting.config)) - {"run.output_dir"}:
            raise ConfigError(
                f"{setting.name}: the running daemon has another {', '.join(sorted(keys))}. "
                "Start it with the study's experiment. Only strategy and prompt may vary"
            )


def voided(study: Study) -> Iterator[str]:
    path = study.folder / VOIDED
    try:
        found = msgspec.json.Decoder(Voided).decode_lines(
            path.read_bytes() if path.exists() else b""
        )
    except ValueError as error:
        raise ConfigError(f"cannot read {path}: {error}") from error
    for setting, count in Counter(trial.setting for trial in found).items():
        yield f"the operator voided {count} of the trials of {setting}"


class Operator:
    def __init__(self, study: Study) -> None:
        self._study = study
        for number in (signal.SIGTERM, signal.SIGHUP):  # so that `_attempt` stops the arms
            signal.signal(number, lambda received, _: sys.exit(128 + received))

    def run(self, trials: Sequence[Trial]) -> Outcomes:
        """A trial that is redone is first given again without an outcome, which takes that back."""
        waiting, last = deque(shuffled(trials)), None
        total = len(self._study.panel) * len(self._study.settings)
        while waiting or last:
            if waiting:
                task, layout = waiting[0].task, waiting[0].instance
                _say(f"\nTrial {total - len(waiting) + 1} of {total}: {task}, layout {layout}.")
            choices = {"go": "start once it is laid out"} if waiting else {}
            choices |= {"home": "park the arms"}
            choices |= {"redo": "void the last trial"} if last else {}
            choice = _choose(choices | {"quit": "stop here" if waiting else "finish"})
            if choice == "quit":
                return
            if choice == "home":
                _attempt("home")
            elif choice == "redo" and last:
                self._void(*last)
                yield last[0], None
                waiting.appendleft(last[0])
                last = None
            elif summary := self._perform(trial := waiting[0]):
                if (q := self._judge(trial, summary.episode)) is None:
                    continue
                earned = {"q": q, "success": q == 1, "steps": round(summary.seconds * STEP_HZ)}
                yield trial, Outcome(Result.of(trial.task, trial.instance, earned, summary))
                last = waiting.popleft(), summary.episode

    def close(self) -> None:
        """Gives the daemon its own strategy back."""
        with suppress(Refused):
            _order("configure", {})

    def _perform(self, trial: Trial) -> Summary | None:
        """None if no episode came of it."""
        check(self._study)  # again, as the daemon may have been restarted
        overrides = _format_overrides(self._study.config(trial))
        before = _order("summary")["summary"] or {}
        _order("configure", {"set": overrides, "blind": True})
        _attempt("start")
        found = _order("summary")["summary"]
        if not found or found["episode"] == before.get("episode"):
            return None
        for fault in found["faults"]:
            _say(f"Fault: {fault}. `rtcore ctl reset` clears it.")
        return msgspec.convert(found, Summary)

    def _judge(self, trial: Trial, episode: str) -> float | None:
        """A trial that gets no outcome, for whatever reason, is counted as void."""
        q = None
        try:
            q = _outcome()
        finally:
            if q is None:
                self._void(trial, episode)
            else:
                write_mark(episode, "success" if q == 1 else "failure")
        return q

    def _void(self, trial: Trial, episode: str) -> None:
        write_mark(episode, "void")
        path = self._study.folder / VOIDED
        line = msgspec.json.encode(Voided(trial.setting.name, trial.task, trial.instance, episode))
        write_whole(path, (path.read_bytes() if path.exists() else b"") + line + b"\n")


def shuffled(trials: Sequence[Trial]) -> list[Trial]:
    """A layout's trials stay together, so that drift in the room touches them alike.

    There is no seed, from which the operator could work out the order.
    """
    rng = np.random.default_rng()
    places = {trial.key: rng.random() for trial in trials}
    return sorted(trials, key=lambda trial: (places[trial.key], rng.random()))


def _format_overrides(config: Config) -> list[str]:
    """Return the keys that a running daemon can change, as the arguments of `configure`."""
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in flattened(msgspec.to_builtins(config))
        if key.startswith(("strategy.", *RUN_KEYS)) and value is not None
    ]


def _attempt(move: str) -> None:
    """Returns once the arms are still. Whatever interrupts the wait stops them."""
    try:
        _order(move)
        _say("The arms are moving. Ctrl-C here, or `rtcore ctl stop`, stops them.")
        while _order("status")["state"] in (*MOVING, State.PAUSED):
            time.sleep(WATCH_S)
    except Refused as refusal:
        _say(f"The daemon refused: {refusal}")
        with suppress(Refused):
            if _order("status")["state"] == State.WAITING:  # the next go is a new start
                _order("stop")
    except BaseException as error:
        _order("stop")
        if not isinstance(error, KeyboardInterrupt):
            raise


def _order(name: str, argument: object = None) -> dict[str, Any]:
    answer = control_socket.ask(name, argument)
    if "error" in answer:
        raise Refused(str(answer["error"]))
    return answer


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _answers(question: str) -> Iterator[str]:
    """It asks again for each, until the input ends."""
    if sys.stdin.isatty():  # what was typed before the question is no answer
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    _say(question)
    for line in sys.stdin:
        yield line.strip().lower()
        _say(question)


def _choose(choices: dict[str, str]) -> str:
    question = "Type " + ", or ".join(f"{word} to {meaning}" for word, meaning in choices.items())
    return next((word for word in _answers(question + ":") if word in choices), "quit")


def _outcome() -> float | None:
    """Q, or None for a trial that is void."""
    question = "Type success, failure, the share of the goals that were met (0 to 1), or void:"
    for word in _answers(question):
        if word == "void":
            break
        with suppress(ValueError):
            if 0 <= (q := float({"success": "1", "failure": "0"}.get(word, word))) <= 1:
                return q
    return None
