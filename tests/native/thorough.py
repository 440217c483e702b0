"""The long checks of the safety core: `make safety`."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.native.harness import CORE, build, run

MUTANTS = [
    ("envelope.hpp", "towards(limits_.velocity, now)}", "towards(1.01 * limits_.velocity, now)}"),
    ("envelope.hpp", "{towards(-limits_.velocity,", "{towards(-1.01 * limits_.velocity,"),
    ("envelope.hpp", "-limits_.acceleration, limits_", "-1.01 * limits_.acceleration, limits_"),
    ("envelope.hpp", ", limits_.acceleration);", ", 1.01 * limits_.acceleration);"),
    ("envelope.hpp", "now.acceleration - unit", "now.acceleration - 1.01 * unit"),
    ("envelope.hpp", "now.acceleration + unit", "now.acceleration + 1.01 * unit"),
    ("envelope.hpp", "bounds.lower - kRounding", "bounds.lower - 1e-3"),
    ("envelope.hpp", "bounds.upper + kRounding", "bounds.upper + 1e-3"),
    ("limiter.cpp", "std::max({limits.lower,", "std::max({limits.lower - 1e-3,"),
    ("limiter.cpp", "std::min({limits.upper,", "std::min({limits.upper + 1e-3,"),
    ("limiter.cpp", "position - limits.lead,", "position - 2 * limits.lead,"),
    ("limiter.cpp", "position + limits.lead,", "position + 2 * limits.lead,"),
    ("guard.hpp", "sweep.floor +", "sweep.floor - 0.01 +"),
    ("guard.hpp", "radius - distance(", "radius - 0.01 - distance("),
    ("guard.hpp", " + sweep.clearance", ""),
    ("guard.hpp", "<= sweep.room_m)", "<= sweep.room_m + 0.05)"),
    ("joint_model.hpp", "offset_ = filter_state_ +", "offset_ ="),
    ("monitor.hpp", "> timeout_s_", "> 2 * timeout_s_"),
    ("monitor.hpp", "<= blocked_", "<= 2 * blocked_"),
    ("monitor.hpp", "> kPatienceS", "> 3 * kPatienceS"),
    ("executor.cpp", "faults[j]) halt();", "faults[j]) {}"),
]


def test_ten_million_hostile_ticks_keep_every_limit(tmp_path):
    assert run(build(tmp_path, "-O2"), 10_000_000) is None


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_it_is_clean_under_the_sanitizers(tmp_path, sanitizers):
    program = build(tmp_path, "-O1", "-g", f"-fsanitize={sanitizers}", "-D_GLIBCXX_ASSERTIONS")
    assert run(program, 100_000) is None


def test_every_branch_is_taken(tmp_path):
    assert run(build(tmp_path, "-O0", "--coverage"), 100_000) is None
    options = "--txt-metric=branch", "--exclude-throw-branches", "--exclude-unreachable-branches"
    # The thread and its clock are the system's side of the tick, and the Python tests cover them.
    outside = "--exclude", ".*/(ticker|clock).hpp"
    command = sys.executable, "-m", "gcovr", *options, *outside, "--root", CORE, tmp_path
    report = subprocess.check_output(command, text=True)
    total, taken = re.search(r"TOTAL +(\d+) +(\d+)", report).groups()
    assert taken == total != "0", report


@pytest.mark.parametrize(("name", "bound", "mutated"), MUTANTS)
def test_a_mutated_bound_is_caught(tmp_path, name, bound, mutated):
    core = shutil.copytree(CORE, tmp_path / "core")
    source = (core / name).read_text()
    assert source.count(bound) == 1
    (core / name).write_text(source.replace(bound, mutated))
    assert "line " in (run(build(tmp_path, "-O0", core=core), 50_000) or "it survived")
