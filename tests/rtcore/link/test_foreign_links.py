"""Our robot's end, against servers that speak as openpi's and XPolicyLab's do."""

import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from msgspec.structs import replace

from rtcore import wire
from rtcore.clock import WallClock
from rtcore.daemon import preflight
from rtcore.errors import Refused
from rtcore.link.handshake import await_offer, disagreements, handshake
from rtcore.link.protocols import connect
from rtcore.robot import View, make_robot
from rtcore.strategy.composition import Strategy, WrongShape
from rtcore.strategy.sampling import examples
from tests.support.foreign import (
    CAMERAS,
    by_part,
    from_nd,
    from_ndarray,
    like_openpi,
    like_xpolicylab,
    nd,
    rows_of,
    stranger,
)
from tests.support.links import IMAGE, REQUEST, answer_to, ask, connected, linked, serving, spying
from tests.support.processes import until
from tests.support.scripted import MODEL, OFFER, ramp

ROWS = np.arange(700).reshape(50, 14) / 1024
ACTIONS = [by_part(row) for row in ROWS]
ALL_MODES = ["default", "rtc", "paint", "aac", "autohorizon", "dvac"]
PHYSICAL = "robot.buses={left = 'can_left', right = 'can_right'}"


@pytest.fixture
def reaching(configure):
    def config(protocol, port=0, *overrides):
        endpoint = f"policy.endpoint={protocol}://127.0.0.1:{port}"
        return configure(endpoint, "strategy.name=async", "run.wait_seconds=20", *overrides)

    return config


@pytest.fixture
def link_to(reaching):
    @contextmanager
    def open_link(protocol, converse, *overrides):
        with stranger(converse) as port, linked(reaching(protocol, port, *overrides)) as both:
            yield both

    return open_link


def steady(_):
    return ROWS


def test_openpi_gets_its_keys_and_nothing_else_and_is_marked_unknown(link_to, reaching):
    seen = []
    with link_to("openpi", like_openpi(lambda got: seen.append(got) or ROWS)) as (link, offer):
        assert ask(link, offer) == wire.Reply(3, [ROWS.tolist()], {})
    pictures = [f"observation/{name}" for name in ("image", "left_wrist", "right_wrist")]
    assert seen[0].keys() == {*pictures, "observation/state", "prompt"}
    assert np.array_equal(from_ndarray(seen[0]["observation/image"]), IMAGE.pixels())
    assert from_ndarray(seen[0]["observation/state"]) == pytest.approx(REQUEST.state)
    assert (offer.model.origin, offer.joints) == ("unknown", ())
    finding = preflight.check_offer(reaching("openpi", 0, "policy.checkpoint=mine"), offer)
    assert finding.level == "warning"
    assert all(name in finding.detail for name in ("joints", "policy.horizon", "policy.checkpoint"))


def test_alohas_pictures_go_in_a_map_with_the_channels_first(link_to):
    def policy(seen):
        assert from_ndarray(seen["state"]).shape == (14,)
        return from_ndarray(seen["images"]["cam_high"])[0, :, :14].repeat(2, axis=0)[:50]

    with link_to("openpi", like_openpi(policy), "policy.robot=aloha") as (link, offer):
        assert ask(link, offer).candidates[0][0] == IMAGE.pixels()[0, :14, 0].tolist()


@pytest.mark.parametrize(
    ("modes", "settings", "reason"),
    [
        (None, "name=paint", "has plain, so set strategy.name to one of sync, async, act$"),
        (None, "name=bid", "strategy.candidates"),
        (None, "name=carry", "strategy.carry_noise"),
        (None, "guidance=2", "strategy.guidance"),
        ([], "name=rtc", "one of sync, async, act$"),
        (["default", "aac", "paint"], "name=dvac", "one of sync, async, paint, act, aac, bid$"),
        (ALL_MODES, "name=inpaint", "the sampler inpaint"),
        (ALL_MODES, "name=paint paint.shifted_grid=true", "strategy.paint.shifted_grid"),
        (ALL_MODES, "name=paint candidates=4", "strategy.candidates with the sampler paint"),
        (ALL_MODES, "name=rtc rtc.sigma=0.5", "strategy.rtc.sigma"),
        (ALL_MODES, "name=rtc rtc.jacobian=false", "strategy.rtc.jacobian"),
    ],
)
def test_what_a_server_cannot_do_is_refused_with_what_it_can(link_to, modes, settings, reason):
    server = "xpolicylab", like_xpolicylab(None, modes, [])
    server = ("openpi", like_openpi(steady)) if modes is None else server
    overrides = (f"strategy.{setting}" for setting in settings.split())
    with pytest.raises(Refused, match=reason), link_to(*server, *overrides):
        pass


def test_a_request_that_no_handshake_has_judged_is_not_sent_as_a_plain_one(link_to):
    with link_to("openpi", like_openpi(steady)) as (link, offer):
        assert "the sampler paint" in ask(link, offer, sampler=wire.Sampling("paint")).reason
        link.send(wire.Frames(0, {}))
        assert "Frames" in answer_to(link).reason


@pytest.mark.parametrize(
    ("actions", "reason"),
    [
        (ROWS[:16], "need shape (50, 14), not (16, 14)"),
        (ROWS[:, :7], "not (50, 7)"),
        (ROWS[0], "not (14,)"),
        (ROWS * np.nan, "not finite"),
        (ROWS + 1e9, "<= 1000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_chunk_is_no_reply_and_fails_the_trial(link_to, reaching, actions, reason):
    with link_to("openpi", like_openpi(lambda _: actions)) as (link, offer):
        assert ask(link, offer).bad_chunk
        (trial,) = tried(reaching("openpi"), link, offer)
    assert (trial.level, reason in trial.detail) == ("failed", True), trial


def tried(config, link, offer):
    clock, robot = WallClock(config.control), make_robot(config)
    robot.physical, view = True, View(clock.now(), lambda: {"base": IMAGE.pixels()}, None)
    return list(preflight.try_policy(config, robot, offer.model, view, link, clock, lambda: None))


@pytest.mark.parametrize(("scale", "refused"), [(1, False), (0, True), (180 / np.pi, True)])
def test_a_server_of_offsets_or_degrees_gets_no_physical_arm(link_to, reaching, scale, refused):
    config = reaching("openpi")
    rows = scale * np.tile(config.robot.start_pose, (50, 1))
    with link_to("openpi", like_openpi(lambda _: rows)) as (link, offer):
        delay, *others = tried(config, link, offer)
    assert "trial request failed" not in delay.detail
    assert [(found.level, found.subject) for found in others] == [("failed", "chunk")] * refused


def test_after_a_servers_error_the_link_connects_again(link_to):
    with link_to("openpi", like_openpi(lambda seen: {"fold": ROWS}[seen["prompt"]])) as both:
        assert ask(*both, prompt="other") == wire.Error(3, "the server failed: KeyError: 'other'")
        assert isinstance(ask(*both), wire.Reply)


@pytest.mark.parametrize("overdue", [True, False])
def test_a_late_reply_is_never_taken_for_the_next_requests(link_to, overdue):
    arrived, finish = threading.Event(), threading.Event()

    def policy(seen):
        if seen["prompt"] == "slow":
            arrived.set()
            assert finish.wait(30)
        return ROWS * (seen["prompt"] == "slow")

    with link_to("openpi", like_openpi(policy)) as (link, offer):
        request = replace(REQUEST, model=offer.model.fingerprint)
        link.send(replace(request, number=1, prompt="slow", timeout_s=0.01 if overdue else 60))
        assert arrived.wait(30)
        link.send(replace(request, number=2))
        if not overdue:
            finish.set()
        first = answer_to(link)
        finish.set()
        assert (first.number, type(first)) == (1, wire.Error if overdue else wire.Reply)
        assert answer_to(link) == wire.Reply(2, [(ROWS * 0).tolist()], {})


def test_a_first_call_that_compiles_past_its_deadline_is_still_heard(link_to):
    def slow(_):
        threading.Event().wait(0.1)
        return ROWS

    with link_to("openpi", like_openpi(slow)) as both:
        assert isinstance(ask(*both, timeout_s=0.01), wire.Reply)


def test_an_openpi_server_that_was_away_or_greets_otherwise_needs_a_new_handshake(reaching):
    metadata = {}
    converse = like_openpi(lambda seen: {"fold": ROWS}[seen["prompt"]], lambda: metadata)
    first = stranger(converse)
    config = reaching("openpi", port := first.__enter__())
    with linked(config) as (link, offer):
        ask(link, offer, prompt="other")  # at which it hangs up
        metadata["reset_pose"] = [0]
        assert "restarted or replaced" in ask(link, offer).reason
        handshake(config, make_robot(config), link)
        assert isinstance(ask(link, offer), wire.Reply)
        first.__exit__(None, None, None)
        assert [type(ask(link, offer)) for _ in range(2)] == [wire.Error] * 2
        with stranger(converse, port):
            assert "restarted or replaced" in ask(link, offer).reason
            handshake(config, make_robot(config), link)
            assert isinstance(ask(link, offer), wire.Reply)


def test_an_xpolicylab_server_is_reset_for_an_episode_and_must_stay_the_same(link_to):
    frames, instance = [], ["first"]

    def result(payload):
        fine = payload["observation"]["instruction"] == "fold"
        return {"actions": ACTIONS} if fine else {"code": "infer_failed", "message": "no memory"}

    with link_to("xpolicylab", like_xpolicylab(result, [], frames, lambda: instance[0])) as both:
        for number in (0, 1):
            assert ask(*both, number=number) == wire.Reply(number, [ROWS.tolist()], {})
        assert [f["message_type"] for f in frames[-4:]] == ["hello", "reset", "infer", "infer"]
        seen = frames[-1]["payload"]["observation"]
        assert tuple(seen["vision"]) == CAMERAS
        assert rows_of([seen["state"]])[0] == pytest.approx(REQUEST.state)
        assert "no memory" in ask(*both, prompt="other").reason
        assert isinstance(ask(*both), wire.Reply)
        instance[0] = "second"
        ask(*both, prompt="other")
        assert "restarted or replaced" in ask(*both).reason


def exchanged(link_to, config, result):
    """What the strategy's usual request says of its sampling, and the reply."""
    frames, name = [], f"strategy.name={config.strategy.name}"
    with link_to("xpolicylab", like_xpolicylab(lambda _: result, ALL_MODES, frames), name) as both:
        reply = ask(*both, sampler=examples(config)[-1])
    return frames[-1]["payload"]["sampling"], reply


def test_paint_rtc_and_aac_are_asked_for_as_xpolicylab_has_them(link_to, configure):
    config = configure("strategy.name=paint")
    sampling, _ = exchanged(link_to, config, {"actions": ACTIONS})
    prefix = np.tile(np.float32(config.robot.start_pose), (10, 1))
    assert np.array_equal(from_nd(sampling.pop("action_prefix")), prefix)
    assert sampling == {"mode": "paint", "delay_steps": 10}

    rows = "policy.horizon=16", "strategy.execute_rows=8", "strategy.initial_delay_rows=3"
    sampling, _ = exchanged(link_to, configure("strategy.name=rtc", *rows), {"actions": ACTIONS})
    weights = [1, 1, 1, 0.631, 0.368, 0.189, 0.077, 0.018] + [0] * 42  # ManiMux's own
    assert from_nd(sampling.pop("condition_weights")) == pytest.approx(weights, abs=1e-3)
    assert np.array_equal(
        from_nd(sampling.pop("action_condition")), np.pad(prefix[:8], ((0, 42), (0, 0)))
    )
    assert sampling == {"mode": "rtc", "beta": 5}

    sampling, reply = exchanged(
        link_to, configure("strategy.name=aac"), {"actions": [ACTIONS] * 20}
    )
    assert (sampling, reply.candidates) == (
        {"mode": "aac", "num_samples": 20},
        [ROWS.tolist()] * 20,
    )


@pytest.mark.parametrize(
    ("mode", "report", "rows"),
    [
        ("autohorizon", {"execution_steps": 17}, 17),
        ("autohorizon", {"execution_steps": 0}, None),
        ("dvac", {"execution_steps": 1, "variance": nd([0.0] * 23 + [9.0] + [0.0] * 26)}, 23),
    ],
)
def test_a_servers_report_sets_how_many_rows_are_played(link_to, configure, mode, report, rows):
    config = configure(f"strategy.name={mode}")
    sampling, reply = exchanged(link_to, config, {"actions": ACTIONS, mode: report})
    assert sampling == {"mode": mode}
    strategy = Strategy(config, make_robot(config).joints, None)
    strategy.schedule.ask(0, at_rest=True)
    if rows:
        assert strategy.answer(reply, ROWS[0], 0.1).course.length == rows
    else:
        with pytest.raises(WrongShape, match="1 to 50 rows"):
            strategy.answer(reply, ROWS[0], 0.1)


@pytest.mark.parametrize("protocol", ["openpi", "xpolicylab"])
def test_our_server_behind_their_protocol_is_still_known(reaching, protocol):
    toy = replace(OFFER, model=replace(MODEL, origin="random"))
    answer, requests, _ = spying(lambda m: toy if isinstance(m, wire.Hello) else ramp()(m))
    with connected(answer, reaching(protocol)) as (link, offer):
        request = replace(REQUEST, model=toy.model.fingerprint, state=[0.5] * 14, seed=9, task=4)
        link.send(wire.Batch([request, replace(request, number=8, stage=2)]))
        assert [answer_to(link).number for _ in range(2)] == [3, 8]
    assert requests == [request, replace(request, number=8, stage=2)]
    arms = reaching(protocol, 0, PHYSICAL, "policy.horizon=40")
    problems = " ".join(disagreements(arms, make_robot(arms).joints, offer, physical=True))
    assert "random weights, which physical arms refuse" in problems
    assert "policy.horizon is 40 here and 50" in problems


def test_the_link_sends_the_key_and_says_when_it_lacks_it(reaching, monkeypatch):
    monkeypatch.setenv("RTCORE_API_KEY", "sesame")
    with serving(ramp(), reaching("openpi")) as served:
        with linked(served) as both:
            assert isinstance(ask(*both), wire.Reply)
        monkeypatch.setenv("RTCORE_API_KEY", "barley")
        with pytest.raises(Refused, match="HTTP 401; RTCORE_API_KEY"), linked(served):
            pass


def test_a_server_of_the_other_protocol_is_named_as_such(link_to):
    with (
        pytest.raises(Refused, match="speak xpolicylab"),
        link_to("xpolicylab", like_openpi(steady)),
    ):
        pass


def test_a_greeting_that_cannot_be_read_is_named_and_the_next_start_is_judged_afresh(reaching):
    modes = [nd([1, 2])]
    with stranger(like_xpolicylab(None, modes, [])) as port:
        config = reaching("xpolicylab", port)
        with closing(connect(config.policy)) as link:
            with pytest.raises(Refused, match=f"{port} failed"):
                await_offer(config, link)
            link.send(wire.Hello())  # a repeat, whose refusal nobody waits for
            until(lambda: not link._answers.empty())
            modes[:] = ["default"]
            assert await_offer(config, link).samplers == ("plain",)
