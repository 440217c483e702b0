"""What `rtcore probe` shows of the model's inputs."""

import json
import time
from itertools import count

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from policy.service import Service
from rtcore import records, wire
from rtcore.cli import main
from rtcore.config import PolicyConfig
from rtcore.episode import read_episode
from rtcore.images import fit_image
from rtcore.robot import Picture
from tests.policy.published import load
from tests.policy.test_goldens import FACTS, PROMPT, TINY, YAM
from tests.policy.test_server import serving
from tests.support import DATA
from tests.support.scripted import ramp


@pytest.fixture
def probe(overrides, configure, capsys):
    def run(answer, *arguments):
        with serving(answer, configure()):
            keys = [f"--set={key}" for key in (*overrides, "strategy.name=async")]
            assert main(["probe", "configs/sim.toml", "--requests=1", *keys, *arguments]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


def test_it_shows_openpis_text_and_pixels_for_what_the_cameras_see(probe, tiny, monkeypatch):
    def publish(_):
        for i in count():
            yield Picture(tiny.preset.cameras[i % 3], time.monotonic(), YAM["images"][i % 3])
            time.sleep(0.001)

    monkeypatch.setattr("drivers.cameras.published.Published.__call__", publish)
    monkeypatch.setattr("rtcore.commands.probe.observation.PUBLISHED_S", 30)
    keys = f"--set=run.prompt={PROMPT}", f"--set=robot.start_pose={YAM['state'].tolist()}"
    inputs = probe(Service(tiny, PolicyConfig()).answer, *keys, "--json")["inputs"]
    assert (inputs["text"], inputs["findings"]) == (FACTS["infer_yam"]["text"], [])
    assert inputs["tokens"] == YAM["tokens"][YAM["token_mask"]].tolist()
    saved = [np.asarray(Image.open(path)) for path in inputs["pictures"].values()]
    assert np.array_equal(saved, YAM["images_224"])


def test_it_splits_the_latency_by_stage(probe, shipped):
    def answer_slowly(message):
        time.sleep(0.2)
        return shipped.answer(message)

    report = probe(answer_slowly, "--json")
    stages_ms = report["stages_ms"]
    assert list(stages_ms) == ["prepare", "vision", "language", "expert", "other"]
    assert min(stages_ms.values()) > 0
    assert stages_ms["other"] >= 200
    assert sum(stages_ms.values()) == pytest.approx(report["latency_ms"]["p50"], abs=0.2)
    assert report["kernels"] == "portable"


def test_it_takes_an_episodes_pictures(probe, shipped):
    episode = DATA / "episode_v4.mcap"
    first = next(r.request for r in read_episode(episode) if isinstance(r, records.Request))
    inputs = probe(shipped.answer, f"--episode={episode}", "--json")["inputs"]
    assert (inputs["text"], inputs["findings"]) == (None, [])
    for name, image in first.images.items():
        assert np.array_equal(Image.open(inputs["pictures"][name]), fit_image(image.pixels(), 64))


def test_in_words_it_quotes_the_text_and_warns(probe, tmp_path):
    out = probe(Service(load(TINY, delta_actions=False), PolicyConfig()).answer)
    for words in ("colour bars", ';\\nAction: "', f"{tmp_path}/probe/base.png", "set it to true"):
        assert words in out


@pytest.mark.parametrize("older", [False, True])
def test_it_goes_on_if_the_server_cannot_show_them(probe, caplog, monkeypatch, older):
    def answer(message):
        reply, extras = ramp()(message), {"peak_memory_mb": 1, "evaluations": 10}
        return replace(reply, extras=extras) if isinstance(reply, wire.Reply) else reply

    if older:
        monkeypatch.setattr(wire, "to_server", msgspec.msgpack.Decoder(wire.Hello | wire.Request))
    report = probe(answer, "--json")
    assert (report["inputs"], report["evaluations"]) == (None, 10)
    assert (report["stages_ms"], report["kernels"]) == ({}, None)
    assert "does not show the model's inputs" in caplog.text
