import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from msgspec.structs import replace

from drivers.behavior import session
from rtcore import cli
from rtcore.config_file import load_config, overridden
from rtcore.link.server import Server
from rtcore.recording import load_episode
from rtcore.recording.requery import ask_again, compare
from rtcore.web.findings import remarks
from tests.support import DATA
from tests.support.behavior import observation, scripted_pilot
from tests.support.scripted import MODEL, episode, ramp


def test_a_recorded_query_replays_to_the_recorded_chunk(configure, shipped, monkeypatch, capsys):
    path = episode(configure("run.seed=5"), shipped.answer, 1).summary.episode
    monkeypatch.setattr("rtcore.commands.asking.load_service", lambda *_: shipped)  # compiled

    def replay(*options):
        assert cli.main(["replay", path, "--json", *options]) == 0
        result = json.loads(capsys.readouterr().out)
        return result["identical"], [found["largest"] > 0 for found in result["differences"]]

    assert replay("--ask") == (True, [False, False, False])
    assert replay("--set=run.seed=6") == (False, [True, True, True])
    assert replay("--set=strategy.name=async") == (False, [False, True, True])  # 0 had no prefix


@pytest.mark.parametrize("strategy", ["rtc", "carry"])
def test_another_strategy_is_asked_what_it_would_have_asked(configure, strategy):
    """A key that changes no request makes each be built anew, from the chunk before it."""
    config, answer, asked = configure(f"strategy.name={strategy}"), ramp(), []
    run = episode(config, answer, 2, lambda request: 0.5 if request.number == 2 else 0.1)
    other = overridden(config, ["strategy.delay_history=3"])
    ask_again(
        load_episode(run.summary.episode), other, MODEL, lambda r: asked.append(r) or answer(r)
    )
    sent = [record.request for record in run.requests][: len(run.chunks)]
    assert len(sent) > 3
    assert [replace(request, timeout_s=2) for request in asked] == sent


def test_a_running_server_is_asked_and_the_joint_that_differs_is_named(configure, capsys):
    config, ended = configure(), Event()
    path = episode(config, ramp(0.1), 0.5).summary.episode
    with closing(Server(ramp(0.4), config.policy)) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.serve, ended)
        try:
            assert cli.main(["replay", path, "--json", f"--server={config.policy.endpoint}"]) == 0
        finally:
            ended.set()
    first = json.loads(capsys.readouterr().out)["differences"][0]
    assert (first["joint"], first["row"]) == ("left_joint6", 49)
    assert first["largest"] == pytest.approx(0.3 * 49 / 30)


def test_a_setting_that_no_query_depends_on_is_refused(caplog):
    assert cli.main(["replay", str(DATA / "episode_v4.mcap"), "--set=limits.jerk=1"]) == 2
    assert cli.main(["replay", str(DATA / "episode_v5.mcap"), "--ask"]) == 2
    assert "depends only on" in caplog.text


@pytest.fixture
def pilot(tmp_path):
    return scripted_pilot(load_config("configs/behavior.toml", [f"run.output_dir={tmp_path}"]))


def act(pilot, steps):
    for _ in range(steps):
        pilot.act(observation())


def asked_again(pilot, config):
    loaded = load_episode(pilot.reset()[0].summary.episode)
    return loaded, ask_again(loaded, config, MODEL, lambda r: pilot._ask_all([r])[0])


def test_a_behavior_episode_replays_and_counts_a_corrected_reply_once(pilot, monkeypatch):
    to_open = iter([[], [22], []])
    monkeypatch.setattr(session, "correct", lambda _, belief, __: (belief, next(to_open)))
    act(pilot, 60)
    loaded, answers = asked_again(pilot, pilot.config)
    assert compare(loaded, answers, pilot.config, MODEL).identical
    assert list(answers) == [0, 2]
    assert any("(1 of 3) were refused" in remark.text for remark in remarks(loaded))


def test_a_query_that_goes_on_from_a_snapshot_is_not_asked_without_its_prefix(pilot):
    act(pilot, 10)
    pilot.restore(pilot.save())
    act(pilot, 50)
    loaded, answers = asked_again(pilot, overridden(pilot.config, ["strategy.delay_history=3"]))
    assert (loaded.queries["number"].tolist(), list(answers)) == ([1, 2], [2])
