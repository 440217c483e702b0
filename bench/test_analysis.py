"""The analysis of a study the size of BEHAVIOR's, with all its outputs."""

from rtcore.study.analysis import analyse
from rtcore.study.report_files import write
from rtcore.study.tables import table
from tests.support.results import made_up


def test_100_tasks_of_4_instances_in_15_settings(benchmark, tmp_path):
    settings = ["baseline", "again", *(f"variant {number}" for number in range(13))]
    results = made_up(settings, [f"task {number}" for number in range(100)], 4)

    def report():
        found = analyse("large", results, "baseline", "again", [], [])
        table(found)
        write(found, results, tmp_path / "large")
        return found

    assert len(benchmark.pedantic(report, rounds=3).per_task) == 100 * 14 * 14
    assert benchmark.stats["median"] < 4
