import pytest

from rtcore.errors import ConfigError
from rtcore.strategy.presets import PRESETS
from rtcore.strategy.schedules import make_schedule


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("name=paint sampler=rtc", "a request has one"),
        ("name=rtc sampler=PAINT", "a request has one"),
        ("name=aac sampler=paint keep_rows=4", "cannot share a request"),
        ("name=paint join_rows=2", r"commit-time blend \(strategy.join_rows = 2"),
        ("name=act sampler=paint", "commit-time blend"),
        (
            "name=inpaint execute_rows=40 keep_rows=11",
            r"40 rows executed .* 11 kept .* = 51, .* is 50",
        ),
        ("name=sync execute_rows=51", "= 51, but policy.horizon is 50"),
        ("name=carry candidates=4", "carried noise gives one chunk"),
        ("name=dvac schedule=async", "must be sync"),
        ("name=aac candidates=2", "need 4 strategy.candidates"),
        ("name=paint schedule=sync", "set strategy.keep_rows"),
        ("name=act initial_delay_rows=26", "d = 26 .* H = 50"),
        ("name=rtc options.beta=10", "a sampler of your own"),
        ("schedule=rtcore.strategy.schedules:Schedule", "abstract"),
        ("speed=0.25", "become 200"),
        ("name=paint+rtc", "did you mean paint"),
        ("schedule=asinc", "did you mean async"),
        ("schedule=nowhere:Eager", "cannot import nowhere:Eager"),
        ("schedule=json:JSONDecoder", "not a subclass of Schedule"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(configure, settings, reason):
    with pytest.raises(ConfigError, match=reason):
        make_schedule(configure(*(f"strategy.{setting}" for setting in settings.split())))


def test_fault_7_a_300_ms_sampler_does_not_fit_16_rows_unless_the_arms_stop_for_it(configure):
    short = "policy.horizon=16", "strategy.initial_delay_rows=9", "strategy.execute_rows=9"
    with pytest.raises(ConfigError, match=r"d = 9 \(300 ms\).* H = 16.* d = 8 \(267 ms\)"):
        configure(*short)
    stopping = make_schedule(configure(*short, "strategy.name=sync"))
    assert (stopping.infeasibility(0.3), stopping.infeasibility(2.5)) == (
        None,
        "policy.timeout_s is 2",
    )


def test_a_rule_that_reads_flow_steps_needs_them(configure):
    with pytest.raises(ConfigError, match=r"dvac reads 5 flow steps, but policy\.steps is 4"):
        configure("strategy.name=dvac", "policy.steps=4")


@pytest.mark.parametrize("name", PRESETS)
def test_one_key_chooses_any_preset(configure, name):
    assert configure(f"strategy.name={name.upper()}").strategy.name == name
