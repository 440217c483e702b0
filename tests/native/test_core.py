from tests.native.harness import build, run


def test_a_sample_of_hostile_plans_keeps_every_limit(tmp_path):
    assert run(build(tmp_path, "-O1"), 200_000) is None
