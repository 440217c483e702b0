import csv
import json
from xml.etree import ElementTree

import msgspec
import pytest
from msgspec.structs import replace
from scipy import stats

from rtcore.study.analysis import RATE, Crash, Report, analyse
from rtcore.study.estimates import Decision, estimate
from rtcore.study.report_files import write
from rtcore.study.result import Result
from rtcore.study.tables import table
from tests.support.results import made_up

SVG = "{http://www.w3.org/2000/svg}"


def report_of(results, problems=()):
    return analyse("study", results, "base", "again" if "again" in results else None, problems, [])


def rollout(instance, q, **more):
    return Result("a", instance, {"q": q, "success": float(q == 1), **more})


def by_metric(rows):
    return {row.metric: row for row in rows}


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_metric_is_compared_over_the_pairs_that_have_it():
    base = [rollout(i, 0.5, steps=steps) for i, steps in enumerate([10, 20, 30, 40, 500])]
    own = [rollout(i, 1, steps=steps) for i, steps in [(2, 37), (0, 11), (1, 24), (9, 0)]]
    report = report_of({"base": base, "v": [*own, Result.crashed("a", 3, "it fell")]})
    rows = by_metric(report.comparisons)
    assert list(rows) == ["q", "success", "steps"]
    assert (rows["q"].pairs, rows["q"].difference) == (4, 0.25)
    steps = rows["steps"]
    assert (steps.pairs, steps.mean, steps.baseline_mean, steps.difference) == (3, 24, 20, 4)
    expected = stats.ttest_rel([11, 24, 37], [10, 20, 30]).confidence_interval()
    assert (steps.low, steps.high) == pytest.approx(expected)
    assert report.crashes == [Crash("v", "a", 3, "it fell")]
    totals = report.settings[1]
    assert (totals.rollouts, totals.crashes) == (5, 1)
    assert totals.means == {"q": 0.8, "success": 0.8, "steps": 18}


def test_successes_per_step_is_a_ratio_of_totals():
    base = [rollout(0, 1, steps=100, q_earned=1), rollout(1, 0, steps=900, q_earned=0)]
    own = [rollout(0, 1, steps=50, q_earned=0.5), rollout(1, 1, steps=450, q_earned=0.5)]
    idle = [rollout(0, 0, steps=0, q_earned=0)]
    report = report_of({"base": base, "v": own, "idle": idle})
    [row] = [row for row in report.comparisons if row.metric == RATE]
    assert (row.mean, row.baseline_mean, row.difference) == pytest.approx((4, 1, 3))


def test_the_noise_floor_and_the_tasks_have_lists_of_their_own():
    report = report_of(made_up(["base", "again", "v"], "abcdefgh", 4))
    assert {(row.setting, row.pairs) for row in report.comparisons} == {("v", 32)}
    assert {(row.setting, row.pairs) for row in report.noise_floor} == {("again", 32)}
    assert by_metric(report.comparisons)["success"].method == "task bootstrap"
    rows = [row for row in report.per_task if (row.setting, row.metric) == ("v", "success")]
    assert [(r.task, r.pairs, r.method) for r in rows] == [
        (task, 4, "adjusted t") for task in "abcdefgh"
    ]


def test_two_results_for_one_instance_are_refused():
    with pytest.raises(ValueError, match="base has two"):
        report_of({"base": [rollout(0, 1), rollout(0, 0)]})


def test_files_are_the_same_whatever_the_order_of_the_results(tmp_path):
    results = made_up(["base", "again", "v"], "abcdefgh", 4)
    turned = {setting: own[::-1] for setting, own in results.items()}
    first = write(report := report_of(results), results, tmp_path / "v1.5")
    second = write(report_of(turned), turned, tmp_path / "other")
    assert [p.name for p in first] == ["v1.5.json", "v1.5.csv", "v1.5.rollouts.csv", "v1.5.svg"]
    assert [p.read_bytes() for p in first] == [p.read_bytes() for p in second]
    assert msgspec.json.decode(first[0].read_bytes(), type=Report) == report
    rows, stored = read_csv(first[1]), json.loads(first[0].read_bytes())
    assert len(rows) == 14 * 2 * 9
    assert float(rows[0]["low"]) == stored["comparisons"][0]["low"]
    assert len(read_csv(first[2])) == 3 * 32


@pytest.mark.parametrize("name", ["=1+1", "007", "-2", "@a", " =1", "1e5", "TRUE", "Sept 2", "'a"])
def test_names_stay_text_in_csv(tmp_path, name):
    results = made_up(["base", name], [name, 'a,"b'], 2)
    for path in write(report_of(results), results, tmp_path / "s")[1:3]:
        rows = read_csv(path)
        assert {row["task"] for row in rows} - {""} == {f"'{name}", 'a,"b'}
        assert {row["setting"] for row in rows} - {"base"} == {f"'{name}"}


def test_names_are_neither_markup_nor_escape_codes(tmp_path):
    name = "<b>&\x1b[2J\x9b\n"
    results = made_up(["base", name], [name], 2)
    results[name].append(Result.crashed(name, 5, name))
    results[name].append(Result(name, 6, {"q": 0, "success": 0, name: 1}, model=name))
    report = analyse(name, results, "base", None, [name + "\udcff"], [name])
    assert table(report).replace("\n", "").isprintable()
    plot = ElementTree.parse(write(report, results, tmp_path / "s")[3])
    assert r"<b>&\x1b[2J\x9b\n" in [text.text for text in plot.iter(f"{SVG}text")]


def test_the_plot_puts_points_bars_and_band_on_one_scale(tmp_path):
    results = made_up(["base", "again", "v", "w"], "abcdefgh", 4)
    report = report_of(results)
    plot = ElementTree.parse(write(report, results, tmp_path / "s")[3])
    panel = plot.find(f"{SVG}g[@id='steps']")
    ticks = [t for t in panel.iter(f"{SVG}text") if t.get("text-anchor") == "middle"]
    scale = stats.linregress([float(t.get("x")) for t in ticks], [float(t.text) for t in ticks])
    band, bar = panel.find(f"{SVG}rect"), panel.find(f"{SVG}line[@stroke-width]")
    drawn = [panel.find(f"{SVG}circle").get("cx"), bar.get("x1"), bar.get("x2"), band.get("x")]
    drawn.append(float(band.get("x")) + float(band.get("width")))
    row = by_metric(row for row in report.comparisons if row.setting == "v")["steps"]
    floor = by_metric(report.noise_floor)["steps"]
    assert [scale.intercept + scale.slope * float(x) for x in drawn] == pytest.approx(
        [row.difference, row.low, row.high, floor.low, floor.high], abs=0.01
    )


def test_the_table_marks_what_excludes_zero_and_tells_what_went_wrong():
    base, better = ([rollout(i, q) for i in range(20)] for q in (0, 1))
    results = {"base": base, "again": [*base[1:], Result.crashed("a", 0, "it fell")], "v": better}
    found = estimate([Decision("a", i, i < 5, "why") for i in range(20)], better, better, base)
    lines = table(replace(report_of(results, ["missing: x"]), collection=found)).splitlines()
    text = "\n".join(" ".join(line.split()) for line in lines)
    assert "v 20 +1.000 [+0.720, +1.000] *" in text
    assert "(noise floor) 20 +0.000 [-0.137, +0.137] +0.000" in text
    assert "their difference -1.000" in text
    assert "again, a, instance 0: it fell" in text
    assert "missing: x" in text


def test_the_table_fits_its_width():
    results = made_up(["base", "again", "a rather long name for a setting"], "abcdefgh", 4)
    assert max(map(len, table(report_of(results)).splitlines())) <= 100


@pytest.mark.parametrize("own", [[], [rollout(0, 1)]])
@pytest.mark.parametrize("others", [[], ["again"], ["v"]])
def test_a_study_with_hardly_any_results_is_still_reported(tmp_path, own, others):
    results = dict.fromkeys(["base", *others], own)
    report = report_of(results)
    assert "*\n" not in table(report)
    plot = ElementTree.parse(write(report, results, tmp_path / "s")[3])
    assert len(plot.findall(f"{SVG}g")) == (2 if own and others else 0)
