"""A study on a Ray cluster of two nodes: `make ray`, which gives it a network of its own."""

import fcntl
import socket
import struct
from pathlib import Path

from ray.cluster_utils import Cluster

from rtcore.study.plan import load_study
from rtcore.study.runner import evaluate
from tests.support.studies import SMALL

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
MORE = """
[variants.restart]
restart = "at_last_progress"

[variants.fragile]
strategy = { name = "async", schedule = "tests.support.studies:Fragile" }
"""


def test_ray_gives_the_same_numbers_and_crashes_as_local_workers(tmp_path, monkeypatch):
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "it must have no network"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    (path := tmp_path / "study.toml").write_text(SMALL + MORE)

    def run(name, ray):
        keys = "panel.tasks=['two_balls']", "panel.instances=[1, 2, 3]", "panel.time_limit=0.5"
        findings = evaluate(load_study(path, keys, tmp_path / "out"), ray=ray)
        (tmp_path / "out").rename(tmp_path / name)  # both reports name the same paths
        return findings

    cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        cluster.add_node(num_cpus=1)
        remote = run("ray", cluster.address)
    finally:
        cluster.shutdown()
    assert remote == run("local", None)
    assert (len(remote.report.crashes), len(remote.report.problems)) == (1, 1)
    assert len(remote.results["restart"]) == 3
