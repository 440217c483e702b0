import pytest

from rtcore.config_file import load_config
from tests.support.behavior import scripted_pilot


@pytest.fixture
def pilot_for(tmp_path):
    """Makes pilots with the study's configuration, or another, and a scripted model."""
    made = []

    def make(*overrides, file="behavior", **model):
        common = f"run.output_dir={tmp_path}", "behavior.port=0", "behavior.image_size=16"
        made.append(
            scripted_pilot(load_config(f"configs/{file}.toml", common + overrides), **model)
        )
        return made[-1]

    yield make
    for pilot in made:
        pilot.reset()
