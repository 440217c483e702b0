"""openpi's z-scores, and action dimensions that were constant in training."""

import numpy as np
import pytest

import policy
from policy.presets import preset
from policy.transforms import ActionSpace, Moments, Quantiles, RowMoments, Scale
from rtcore.errors import ConfigError
from tests.policy.published import STATISTICS, UPSTREAM, load, orbax_folder
from tests.policy.test_goldens import YAM, error

NO_QUANTILES = {key: part | {"q01": None, "q99": None} for key, part in STATISTICS.items()}
ENCODER_COUNT_RAD = 3.8e-4
ZEROS = (0.0,) * 14


@pytest.mark.parametrize(
    ("statistics", "normalization"), [(STATISTICS, "zscore"), (NO_QUANTILES, None)]
)
def test_z_scores_give_what_openpi_computed(tmp_path, statistics, normalization):
    pi = load(orbax_folder(tmp_path, statistics), normalization=normalization)
    chunk = pi.infer(YAM["images_224"], YAM["state"], "fold the towel", YAM["noise"])
    assert error(chunk.actions, UPSTREAM["zscore"]) < 5e-5


@pytest.mark.parametrize(
    ("statistics", "normalization", "message"),
    [
        (STATISTICS, "quantiles", "quantile or zscore"),
        (NO_QUANTILES, "quantile", "no state.q01"),
        (STATISTICS | {"actions": NO_QUANTILES["actions"]}, None, "no actions.q01"),
        (STATISTICS | {"effort": STATISTICS["state"]}, None, "unknown field `effort`"),
    ],
)
def test_missing_or_unknown_statistics_are_named(tmp_path, statistics, normalization, message):
    with pytest.raises(ConfigError, match=message):
        load(orbax_folder(tmp_path, statistics), normalization=normalization)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (Quantiles(ZEROS, ZEROS), -1),
        (Moments(ZEROS, ZEROS), 0),
        (RowMoments((ZEROS,) * 2, (ZEROS,) * 2), 0),
        (Scale(ZEROS, (5e-9,) * 14, -1), -1),
        (Scale(ZEROS, (5e-5,) * 14, -1), 1),  # nearly constant, and clipped to its range
        (Scale(ZEROS, (5e-3,) * 14, -1), ENCODER_COUNT_RAD / 5e-3 - 1),
    ],
)
def test_a_constant_dimension_gets_its_training_value(scale, expected):
    space = ActionSpace(scale, preset("yam"), (2, 14))
    target = space.to_model(np.full((2, 14), ENCODER_COUNT_RAD), np.zeros(14))
    assert target == pytest.approx(expected)


def test_drift_in_a_constant_dimension_leaves_the_other_joints_unchanged_under_rtc(tmp_path):
    actions = {key: [*x[:4], 0, *x[5:]] for key, x in STATISTICS["actions"].items()}
    pi = load(orbax_folder(tmp_path, STATISTICS | {"actions": actions}))
    drift, sampler = ENCODER_COUNT_RAD * np.eye(14)[4], policy.Rtc(YAM["actions"][12:], delay=10)
    first, second = (
        pi.infer(YAM["images_224"], state, "fold", YAM["noise"], sampler).actions
        for state in (YAM["state"], YAM["state"] + drift)
    )
    assert error(second, first + drift) < 1e-9
