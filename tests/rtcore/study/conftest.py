import pytest

from rtcore.study import runner
from rtcore.study.plan import load_study
from rtcore.study.sources import sim
from rtcore.study.workers import run_trial
from tests.support.studies import SMALL


@pytest.fixture
def study_of(tmp_path):
    def load(*overrides, text=SMALL):
        (tmp_path / "study.toml").write_text(text)
        return load_study(tmp_path / "study.toml", overrides, str(tmp_path / "out"))

    return load


@pytest.fixture
def here(monkeypatch, shipped):
    """Runs trials in this process, with the policy that it has compiled. Gives those that ran."""
    ran = []

    class Here:
        def __init__(self, study, count):
            self.study = study

        def run(self, trials):
            for trial in trials:
                ran.append(trial)
                yield trial, run_trial(self.study, trial)

        def close(self):
            pass

    monkeypatch.setattr(runner, "Local", Here)
    monkeypatch.setattr(sim, "shared_service", lambda _: shipped)
    yield ran
    runner.logging.getLogger("rtcore.exchange").disabled = False
