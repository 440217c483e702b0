"""A long run on an imperfect arm with every core busy: `python -m bench.soak`.

It fails on any fault, any takeover by the standby, or memory growth of 1 MB a minute.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench.processes import RTCORE, busy_cores, started
from tests.support.scripted import IMPERFECT

WARM_UP_S = 60


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def main(minutes, overrides):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        overrides = *IMPERFECT, *overrides, f"run.output_dir={folder}"
        common = "configs/sim.toml", *(f"--set={override}" for override in overrides)
        options = "--json", "--exit-on-fault", f"--seconds={60 * minutes}"
        processes = {
            name: stack.enter_context(started(*RTCORE, name, *common)) for name in ("sim", "serve")
        }
        daemon = processes["run"] = stack.enter_context(started(*RTCORE, "run", *common, *options))
        stack.enter_context(busy_cores())
        os.set_blocking(daemon.stderr.fileno(), False)
        began, samples = time.monotonic(), []
        while daemon.poll() is None:
            sys.stderr.buffer.write(daemon.stderr.buffer.read() or b"")
            if WARM_UP_S < (elapsed := time.monotonic() - began) < 60 * minutes:
                samples.append([elapsed / 60, *(resident_mb(p.pid) for p in processes.values())])
            time.sleep(1)
        assert daemon.returncode >= 0, "the daemon was killed, as the standby does in a takeover"
        summary = json.load(daemon.stdout)
    samples = np.array(samples)
    slopes = np.polyfit(samples[:, 0], samples[:, 1:], 1)[0]
    growth = dict(zip(processes, slopes.round(3).tolist(), strict=True))
    print(json.dumps({"memory_growth_mb_per_minute": growth} | summary, indent=1))
    assert summary["faults"] == []
    assert max(growth.values()) < 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    main(args.minutes, args.set)
