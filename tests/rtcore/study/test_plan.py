import pytest

from rtcore.config import KeepOut
from rtcore.config_file import differences, shipped
from rtcore.errors import ConfigError
from rtcore.study.plan import Trial, load_study
from tests.support.studies import SMALL

ONE_THING = ["horizon", "speed", "steps", "inpainting", "guidance", "render", "snap", "best_of_4"]


@pytest.mark.parametrize("name", ONE_THING)
def test_each_experiment_changes_one_thing_in_a_shared_baseline(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = load_study(f"configs/studies/{name}.toml")
    assert (study.folder, len(study.panel)) == (tmp_path / "runs/studies/inference", 64)
    for variant in study.variants:
        changed = differences(study.baseline.config, variant.config)
        assert 1 <= len(changed) <= 2
        assert len({key.split(".")[0] for key in changed}) == 1


def test_every_shipped_study_loads_and_the_ab_differs_only_in_its_strategy():
    studies = {path.stem: load_study(path) for path in shipped("studies").glob("*.toml")}
    assert {"quick", "restart_points", "restore_fidelity", "planner"} < studies.keys()
    for study in studies["arms"], studies["delay"]:
        changes = [differences(study.baseline.config, v.config) for v in study.variants]
        assert changes == [["strategy.name"]] * 2


def test_a_variant_builds_on_the_baseline_which_the_command_line_overrides(study_of):
    text = "\ufeff" + SMALL.replace("[panel]", "[Panel]") + "[baseline]\npolicy.steps = 4\n"
    overrides = "panel.instances=[7]", "Strategy.speed=1.5", 'panel.prompts.relay=pass "it" ü'
    study = study_of(*overrides, text=text.replace("\n", "\r\n"))
    config = study.config(Trial(study.variants[0], *study.panel[1]))
    assert (config.policy.steps, config.strategy.speed, config.strategy.name) == (4, 1.5, "async")
    assert (config.run.task, config.run.seed, config.run.prompt) == ("relay", 7, 'pass "it" ü')
    assert differences(study.baseline.config, study.repeated.config) == ["run.repeat"]


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("variants.async.strategy.sped=2", "async: unknown key strategy.sped; did you mean"),
        ("variants.async.stratgy.speed=2", "did you mean variants.strategy"),
        ("variants.async.forget_stage=true", "need a restart"),
        ("variants.async.render=direct", "sim.oversample"),
        ("variants.Baseline.policy.steps=1", "given twice: baseline"),
        ("variants.a/b.policy.steps=1", "regex"),
        ("panel.instances=[1, 1]", "given twice: 1"),
        ("panel.instances=[]", "at least one"),
        ("panel.instances={first = 0, count = 100000}", "<= 10000"),
        ("panel.prompts.relai=go", "not in panel.tasks: relai"),
        ("variants.async.run.seed=4", "the same run.task and run.seed"),
        ("run.max_seconds=4", "panel.time_limit"),
        ("variants.async.cameras.width=320", "cameras.width: no effect in the setting async"),
        ("control.priority=80", "control.priority: no effect in the setting baseline"),
        ("sim={can_log = 'can.log'}", "sim.can_log: no effect"),
        ("variants.async.Behavior.Remote=true", "behavior.remote: no effect"),
        ("variants.async.policy.keys=keys", "policy.keys: no effect"),
        ("variants.async.run.output_dir=other", "run.output_dir: no effect"),
        ("evaluator.max_steps=5", "evaluator.max_steps: no effect in this study"),
        ("restarts.drop=0.1", "no setting has a restart"),
        ("variants.async.run.seed.left=1", "run.seed is a value, not a section"),
        ("source=results", "each setting has results"),
        ("config=nowhere.toml", "cannot read nowhere.toml"),
    ],
)
def test_a_wrong_study_is_refused_with_the_reason(study_of, override, reason):
    with pytest.raises(ConfigError, match=reason):
        study_of(override)


@pytest.mark.parametrize(
    ("name", "overrides", "reason"),
    [
        ("arms", ["panel.time_limit=2"], "panel.time_limit: no effect"),
        ("arms", ["response=true"], "response: no effect"),
        ("arms", ["record=false"], "record: no effect"),
        ("arms", ["panel.prompts.ball_in_box=a", "variants.rtc.run.prompt=b"], "panel.prompts"),
        ("collect", ["noise_floor=true"], "noise_floor: no effect"),
        ("behavior/snap", ["policy.endpoint=openpi://127.0.0.1:1"], "behavior.remote = true"),
        ("behavior/snap", ["limits.velocity=2"], "behavior.limiter = true"),
        ("behavior/snap", ["sim.oversample=1"], "sim.oversample: no effect"),
        ("behavior/snap", ["behavior.video=true"], "behavior.video: no effect"),
        ("behavior/snap", ["evaluator.python=a", "behavior.python=b"], "behavior.python: no"),
        ("behavior/planner", ["evaluator.generation=2025"], "evaluator.generation: no effect"),
    ],
)
def test_a_key_that_the_source_does_not_use_is_rejected(name, overrides, reason):
    with pytest.raises(ConfigError, match=reason):
        load_study(f"configs/studies/{name}.toml", overrides)


def test_overrides_are_merged_as_data(study_of):
    text = """
    panel.instances = [1]
    baseline.policy.task_checkpoints = { "runs/v1.5" = [0] }
    variants.box.workspace.keep_out = [{ lower = [0, 0, 0], upper = [1, 1, 1] }]
    variants.mixed.robot.gripper = { left = "Crank_4310", right = "linear_3507" }
    variants.more.policy.task_checkpoints = { "runs/V1.5" = [1], "lr=1e-4" = [2] }
    variants.none.policy.task_checkpoints = {}
    """
    overrides = [
        'variants."0.5".strategy.rtc.beta=0.5',
        'variants."0.5".policy.checkpoint=10000',
        "robot.payload_kg.left=0.1",
        "robot.payload_kg.right=0.2",
    ]
    box, mixed, more, none, typed = (v.config for v in study_of(*overrides, text=text).variants)
    assert box.workspace.keep_out == (KeepOut((0, 0, 0), (1, 1, 1)),)
    assert box.workspace.bases.keys() == {"left", "right"}
    assert mixed.robot.gripper == {"left": "crank_4310", "right": "linear_3507"}
    assert mixed.robot.payload_kg == {"left": 0.1, "right": 0.2}
    assert more.policy.task_checkpoints == {"runs/v1.5": (0,), "runs/V1.5": (1,), "lr=1e-4": (2,)}
    assert none.policy.task_checkpoints == {}
    assert (typed.strategy.rtc.beta, typed.policy.checkpoint) == (0.5, "10000")


def test_a_stated_endpoint_is_queried_even_if_it_is_the_default(study_of, tmp_path):
    endpoint = "tcp://127.0.0.1:8600"
    study = study_of(f"variants.async.policy.endpoint={endpoint}")
    assert [setting.queries_endpoint for setting in study.settings] == [False, False, True]
    text = shipped("sim.toml").read_text().replace("[policy]", f"[policy]\nendpoint='{endpoint}'")
    (tmp_path / "served.toml").write_text(text)
    assert all(setting.queries_endpoint for setting in study_of("config=served.toml").settings)
