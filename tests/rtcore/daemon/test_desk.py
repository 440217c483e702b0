"""Orders about episodes, over the real control socket, to a daemon in lockstep."""

import logging
import os
import socket
from contextlib import ExitStack

import pytest

from rtcore import control_socket, wire
from rtcore.control_socket import ask
from rtcore.daemon.desk import Desk
from rtcore.episode import read_episode
from rtcore.episode.mark import read_mark
from rtcore.errors import Refused
from tests.support.scripted import OFFER, play, ramp


def serve(config, script, *answer):
    def serving(run):
        with control_socket.serving(Desk(config, run.daemon, run.task).answer):
            yield from script(run)

    play(config, serving, *answer)


def an_episode(run):
    yield "start"
    yield lambda: run.daemon.state == "running"
    assert "under way" in ask("configure", {"set": ["run.seed=1"]})["error"]
    yield lambda: run.daemon.state == "holding"
    return ask("summary")["summary"]


def test_each_configure_starts_from_the_first_configuration_and_blind_hides_it(config, caplog):
    caplog.set_level(logging.INFO)
    short = "run.max_seconds=0.5"

    def script(run):
        assert ask("summary")["summary"] is None
        blind = {"set": ["strategy.name=rtc", "run.seed=3", short], "blind": True}
        assert "error" not in ask("configure", blind)
        assert "error" not in ask("prompt", {"text": '"<b>" = 1'})
        summary = yield from an_episode(run)
        assert (summary["strategy"], summary["seconds"]) == ("rtc", pytest.approx(0.5, abs=0.02))
        assert "rtc" not in (caplog.text + summary["episode"]).replace("rtcore", "")
        assert "error" not in ask("configure", {"set": [short]})
        assert "-paint-" in (yield from an_episode(run))["episode"]
        header = next(read_episode(summary["episode"]))
        assert (header.config["run"]["seed"], header.config["run"]["prompt"]) == (3, '"<b>" = 1')
        assert ask("config")["config"]["run"]["max_seconds"] == 30

    serve(config, script)


def test_a_blind_preflight_does_not_name_the_sampler(config):
    def script(run):
        ask("configure", {"blind": True})
        assert "no sampler (hidden)" in (yield "start")

    refusal = "no sampler paint"
    serve(config, script, lambda m: OFFER if m == wire.Hello() else wire.Error(m.number, refusal))


def test_a_mark_is_kept_during_the_recording_and_after_it(config):
    def script(run):
        assert "no episode" in ask("mark", {"outcome": "void"})["error"]
        ask("configure", {"set": ["run.max_seconds=0.2"]})
        path = (yield from an_episode(run))["episode"]
        assert read_mark(path) is None
        ask("mark", {"outcome": "success"})
        yield "release"
        assert read_mark(path) == "success"
        ask("mark", {"outcome": "void"})
        assert read_mark(path) == "void"

    serve(config, script, ramp())


def test_bad_orders_are_answered_with_the_reason(config):
    def script(run):
        for order, argument, reason in [
            ("configure", {"set": ["limits.velocity=9"]}, "limits.velocity needs a restart"),
            ("configure", {"set": ["strategy.name=pain"]}, "did you mean paint"),
            ("configure", {"set": ["strategy.schedule=no:Such"]}, "strategy.schedule"),
            ("configure", None, "Expected `object`"),
            ("prompt", {"text": ""}, "length >= 1"),
            ("mark", {"outcome": "fine"}, "fine"),
            ("mark {", None, "JSON"),
            ("dance", None, "no order 'dance'"),
        ]:
            assert reason in ask(order, argument)["error"]
        assert run.task.upcoming.config == run.task.setup.config
        with pytest.raises(Refused, match="no daemon with process id"):
            ask("status", pid=os.getpid() + 1)
        yield 0

    serve(config, script)


@pytest.mark.parametrize("pid", [None, os.getpid()], ids=["all", "one"])
def test_a_frozen_daemon_keeps_no_stop_from_another(pid):
    path = str(control_socket.folder() / "1.sock")
    with ExitStack() as stack:
        frozen, waiting = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
        frozen.bind(path)
        frozen.listen(0)
        waiting.connect(path)  # which fills its queue
        stack.enter_context(control_socket.serving(lambda order, _: {"obeyed": order}))
        assert ask("stop", pid=pid) == {"obeyed": "stop"}
