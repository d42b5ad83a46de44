"""bench-report history, on made-up series whose steps are known, and on a real one."""

import json
import math
import random
from pathlib import Path

import pytest
from conftest import strict_json
from histories import date_of, disturbed, failed, noisy, report, revision_of, skipped, write_history, write_run

TIGERBEETLE = Path(__file__).parents[3] / "shared/samples/history/tigerbeetle.json"
STEP = [100] * 10 + [130] * 10


def changes(folder, *flags):
    run = report("history", folder, "--format=json", *flags)
    assert run.status == 0, run.err
    return strict_json(run.out)["changes"]


def steps(folder, *flags):
    """(case, night) of each."""
    return [(c["name"].removesuffix("/manual_time"), int(c["revision"][:4])) for c in changes(folder, *flags)]


def text(folder, *flags):
    return report("history", folder, *flags).out


def test_a_step_names_the_first_run_at_the_new_level(tmp_path):
    assert changes(write_history(tmp_path, {"A": STEP, "B": [7] * 20})) == [
        {
            "name": "A/manual_time",
            "machine": "node",
            "revision": revision_of(10),
            "date": date_of(10),
            "ratio": pytest.approx(1.3),
        }
    ]


def test_a_long_series_has_a_step_up_a_spike_and_a_step_down(tmp_path):
    levels = [100] * 15 + [112] * 30 + [300] + [112] * 25 + [95] * 29
    write_history(tmp_path, {"A": noisy(levels, noise=0.02)})
    assert steps(tmp_path) == [("A", 15), ("A", 71)]
    assert [change["ratio"] > 1 for change in changes(tmp_path)] == [True, False]


@pytest.mark.skipif(not TIGERBEETLE.exists(), reason="no samples")
def test_tigerbeetle_has_two_steps_and_a_spike(tmp_path):
    write_history(tmp_path, {"A": [1e6 / rate for rate in json.loads(TIGERBEETLE.read_text())]})
    assert steps(tmp_path) == [("A", 15), ("A", 71)]
    assert [change["ratio"] > 1 for change in changes(tmp_path)] == [True, False]


@pytest.mark.parametrize(
    ("levels", "nights"),
    [
        pytest.param([100] * 12 + [900] + [100] * 12, [], id="a spike"),
        pytest.param([100] * 12 + [40, 40] + [100] * 12, [], id="two in a row"),
        pytest.param([300] + [100] * 20 + [300], [], id="spikes at the ends"),
        pytest.param([100] * 10 + [500] + [100] * 2 + [120] * 12, [13], id="a spike near a step"),
        pytest.param([100] * 15 + [1000] * 15 + [1080] * 15, [15, 30], id="a small step after a large one"),
        pytest.param([100] * 15 + [150] * 4 + [100] * 15, [15, 19], id="a slowdown that was mended"),
        pytest.param([100] * 20 + [115] * 3, [20], id="three runs confirm"),
        pytest.param([100] * 3 + [200] * 3, [3], id="the shortest history"),
        pytest.param([100, None] * 8 + [None] * 5 + [120, None, 120] * 3, [21], id="gaps"),
        pytest.param([100] * 8 + [failed("wrong")] * 4 + [skipped("no room")] * 4 + [100] * 8, [], id="zero times"),
    ],
)
def test_shapes_of_series(tmp_path, levels, nights):
    write_history(tmp_path, {"A": noisy(levels), "Other": [1] * len(levels)})
    assert steps(tmp_path) == [("A", night) for night in nights]


def simulated(folder, levels, noise):
    generator = random.Random(1)
    return write_history(folder, {f"C{i}": [x * math.exp(noise(generator)) for x in levels] for i in range(500)})


def with_spikes(generator):
    return generator.gauss(0, 0.02) + (generator.uniform(0.1, 0.7) if generator.random() < 0.03 else 0)


@pytest.mark.parametrize("noise", [lambda g: g.gauss(0, 0.02), lambda g: g.gauss(0, 0.1), with_spikes])
def test_noise_alone_gives_under_one_step_in_200_cases(tmp_path, noise):
    assert len(steps(simulated(tmp_path, [100] * 60, noise))) <= 2


@pytest.mark.parametrize("nights_since", [5, 30])
def test_a_step_of_10_percent_in_2_percent_noise_is_placed_exactly(tmp_path, nights_since):
    found = steps(simulated(tmp_path, [100] * (60 - nights_since) + [110] * nights_since, lambda g: g.gauss(0, 0.02)))
    assert 495 <= len(found) <= 500
    assert sum(night == 60 - nights_since for _, night in found) >= 475


def test_threshold_and_filter(tmp_path):
    write_history(tmp_path, {"Small": noisy([100] * 20 + [103] * 20, 0.003), "Large": [100] * 20 + [50] * 20})
    assert steps(tmp_path) == [("Large", 20)]
    assert steps(tmp_path, "--threshold=2") == [("Small", 20), ("Large", 20)]
    assert steps(tmp_path, "--threshold=2", "--filter=^Small$") == [("Small", 20)]
    run = report("history", tmp_path, "--filter=Medium")
    assert (run.status, run.out) == (2, "")
    assert "no case matches" in run.err


def test_a_renamed_case_starts_afresh(tmp_path):
    write_history(tmp_path, {"Old": [100] * 10 + [None] * 12, "New": [None] * 10 + [300] * 6 + [400] * 6})
    assert steps(tmp_path) == [("New", 16)]
    assert f"last in {revision_of(9)}" in text(tmp_path)


def test_cases_that_ended_together_take_one_line(tmp_path):
    write_history(tmp_path, {name: [1] * 6 + [None] for name in "ABC"} | {"D": [1] * 7})
    assert text(tmp_path).splitlines()[-1].endswith(f"last in {revision_of(5)} ({date_of(5)}), with 2 more")


def test_machines_are_kept_apart(tmp_path):
    write_history(tmp_path / "a", {"A": [900] * 20}, lambda night: {"machine": "slow"})
    write_history(tmp_path / "b", {"A": STEP}, lambda night: {"machine": "fast"})
    assert [(change["machine"], change["date"]) for change in changes(tmp_path)] == [("fast", date_of(10))]


def test_a_backfill_stands_at_its_revision(tmp_path):
    write_history(tmp_path, {"A": STEP}, lambda night: {"date": date_of(100 - night)})
    assert steps(tmp_path) == [("A", 10)]


@pytest.mark.parametrize("form", ["2026-01-{:02} 02:00:00", "2026/01/{:02} 02:00:00", "01/{:02}/26 02:00:00"])
def test_dates_as_other_tools_write_them(tmp_path, form):
    for day, time in enumerate(STEP, start=1):
        write_run(tmp_path / f"{99 - day}.json", {"A": time}, date=form.format(day), revision_date="")
    assert [(c["date"], c["ratio"]) for c in changes(tmp_path)] == [(form.format(11), pytest.approx(1.3))]


def test_a_date_that_can_not_be_read_is_named(tmp_path):
    write_history(tmp_path, {"A": STEP}, lambda night: {"date": "04/01/2026 02:00:00"} if night == 3 else {})
    run = report("history", tmp_path)
    assert run.status == 0
    assert f"can't read the date '04/01/2026 02:00:00' in '{tmp_path}/3.json'; write dates like" in run.err


def test_runs_of_one_revision_are_ordered_by_date_across_zones(tmp_path):
    for minute, time in enumerate(STEP):
        date = f"2026-01-01T{23 - minute:02}:{minute:02}:00+{20 - minute:02}:00"
        write_run(tmp_path / f"{99 - minute}.json", {"A": time}, date=date)
    assert [(c["date"], c["ratio"]) for c in changes(tmp_path)] == [("2026-01-01T13:10:00+10:00", pytest.approx(1.3))]


def test_it_names_the_revisions_and_what_else_changed(tmp_path):
    work = [{"real_time": 2 * time, "flop_count": time} for time in STEP]
    write_history(tmp_path, {"A": work}, lambda night: {"versions": {"driver": "550" if night < 10 else "570"}})
    out = text(tmp_path)
    assert f"At {revision_of(10)} ({date_of(10)}), after {revision_of(9)} ({date_of(9)}):" in out
    assert "versions.driver: 550 -> 570" in out
    assert " ".join(out.splitlines()[-1].split()) == "A 200 us 260 us +30.0% its work changed"


def test_a_step_has_the_title_of_its_commit(tmp_path):
    title = 'Sum in "fp32" <b>größer</b>'
    write_history(tmp_path, {"A": STEP}, lambda night: {"revision_title": title} if night == 10 else {})
    assert [line for line in text(tmp_path).splitlines() if line.startswith("- ")] == [f"- commit: {title}"]
    assert [change["title"] for change in changes(tmp_path)] == [title]

    write_history(tmp_path, {"A": STEP}, lambda night: {"revision": "same", "revision_title": title})
    assert "At same" in text(tmp_path)
    assert title not in text(tmp_path)


@pytest.mark.parametrize(("moved", "blamed"), [("ABC", True), ("A", False)])
def test_a_new_host_is_blamed_only_if_most_cases_move(tmp_path, moved, blamed):
    series = {name: STEP if name in moved else [100] * 20 for name in "ABC"}
    write_history(tmp_path, series, lambda night: {"host_name": f"host{night // 10}"})
    assert ("the machine changed" in text(tmp_path)) == blamed


@pytest.mark.parametrize(
    ("levels", "heading", "row"),
    [
        ([100] * 28 + [200] * 2, "may be a spike", f"x2.00  since {revision_of(28)}"),
        ([100] * 10 + [104] * 10 + [108] * 10, "Drifted", f"+8.0%  since {revision_of(10)}"),
        ([100] * 29 + [failed("y is wrong")], "Not measured", "failed: y is wrong"),
        ([100] * 29 + [skipped("no room")], "Not measured", "skipped: no room"),
    ],
)
def test_what_is_no_step_is_still_told(tmp_path, levels, heading, row):
    write_history(tmp_path, {"A": levels})
    assert steps(tmp_path) == []
    assert row in text(tmp_path).partition(heading)[2]


def test_unusable_files_are_named_and_the_rest_are_used(tmp_path):
    write_history(tmp_path, {"A": STEP})
    (tmp_path / "cut.json").write_text((tmp_path / "0.json").read_text()[:300])
    for night in range(20, 26):
        write_run(tmp_path / f"emulated{night}.json", {"A": 9000}, night, emulated=True)
    assert steps(tmp_path) == [("A", 10)]
    notes = report("history", tmp_path).err
    assert "cut.json" in notes
    assert "emulated20.json" in notes


def test_too_short_a_history_says_so(tmp_path):
    run = report("history", write_history(tmp_path, {"A": [1, 1, 9]}))
    assert run.status == 0
    assert "has 3 runs, and finding a step takes 6" in run.err


def test_names_stay_text_in_a_terminal(tmp_path):
    write_history(tmp_path, {"A\x1b[2J": STEP}, lambda night: {"machine": "m\x1b[2J", "revision": "r\x1b[2J"})
    assert text(tmp_path).count("[2J") == 4
    assert "\x1b" not in text(tmp_path)


@pytest.mark.parametrize("latest", [[200, 220, 210], [200, 210, 220], [50, 44, 47], [230, 190, 205, 215]])
def test_a_new_level_may_be_noisier_than_the_old(tmp_path, latest):
    assert steps(write_history(tmp_path, {"A": [100, 101, 99] * 8 + latest})) == [("A", 24)]


@pytest.mark.parametrize("before", [6, 24, 57])
def test_a_doubling_is_placed_exactly_after_three_noisy_runs(tmp_path, before):
    series = {f"C{i}": noisy([100] * before, 0.01, i) + noisy([200] * 3, 0.05, -i - 1) for i in range(200)}
    found = sum(night == before for _, night in steps(write_history(tmp_path, series)))
    print(f"{found} of 200")
    assert found >= 195


def gate(folder, *flags, fail_on="slower,broken,missing"):
    """(verdict, case, night) of all that is open."""
    run = report("history", folder, f"--fail_on={fail_on}", "--format=json", *flags)
    found = strict_json(run.out)["open"]
    assert run.status == bool(found), run.err
    return [(one["verdict"], one["name"].removesuffix("/manual_time"), int(one["revision"][:4])) for one in found]


@pytest.mark.parametrize(
    ("levels", "verdict", "night"),
    [
        pytest.param([100] * 10 + [130] * 40, "slower", 10, id="an old step"),
        pytest.param([100] * 6 + [125], "slower", 6, id="the first slow run"),
        pytest.param([100] * 6 + [125] * 2, "slower", 6, id="the second"),
        pytest.param([100] * 2 + [500] * 3, "slower", 2, id="too few runs for a step"),
        pytest.param([100] * 8 + [400] + [100] * 8 + [125], "slower", 17, id="after a spike"),
        pytest.param([100] * 10 + [50] * 10 + [100] * 10, "slower", 20, id="a gain that was lost"),
        pytest.param([100] * 10 + [150] * 10 + [120] * 10, "slower", 10, id="half mended"),
        pytest.param([100] * 20 + [104] * 20 + [108] * 20, "slower", 40, id="a drift"),
        pytest.param([100] * 8 + [None] * 9, "missing", 8, id="absent"),
        pytest.param([100] * 8 + [skipped("no room")], "missing", 8, id="skipped"),
    ],
)
def test_a_regression_fails_until_it_is_accepted(tmp_path, levels, verdict, night):
    write_history(tmp_path, {"A": noisy(levels, 0.005), "Other": [1] * len(levels)})
    assert gate(tmp_path) == [(verdict, "A", night)]
    assert gate(tmp_path, fail_on="broken") == []
    assert report("history", tmp_path).status == 0
    (tmp_path / "accepted.txt").write_text(f"{revision_of(night)} # on purpose\n")
    assert gate(tmp_path) == []
    assert "accepted: on purpose" in text(tmp_path, f"--fail_on={verdict}").partition("Passed")[2]


@pytest.mark.parametrize(
    "levels",
    [[100], [100] * 9 + [300, 100], [100] * 9 + [50] * 9, [100] * 9 + [150] * 9 + [100], [skipped("no room")] * 7],
    ids=["one run", "a spike", "a gain", "just mended", "never measured"],
)
def test_what_is_no_regression_passes(tmp_path, levels):
    assert gate(write_history(tmp_path, {"A": noisy(levels)})) == []


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_noise_alone_passes_the_gate(tmp_path, noise):
    assert len(gate(simulated(tmp_path, [100] * 60, lambda g: g.gauss(0, noise)))) <= 2


@pytest.mark.parametrize(("revisions", "speed", "is_open"), [(2, 140, False), (3, 140, True), (1, 300, True)])
def test_a_speed_that_came_and_went_before_must_outlast_two_revisions(tmp_path, revisions, speed, is_open):
    earlier = ([100] * 7 + [140]) * 2 + [100] * 8
    series = {"A": noisy(earlier + [speed] * 9)}
    write_history(tmp_path, series, lambda night: {"revision": revision_of(min(night, 23 + revisions))})
    assert gate(tmp_path) == [("slower", "A", 24)] * is_open


def test_a_regression_that_comes_back_fails_at_once(tmp_path):
    write_history(tmp_path, {"A": noisy([100] * 8 + [140] * 8 + [100] * 8 + [140])})
    assert gate(tmp_path) == [("slower", "A", 24)]


def test_a_line_accepts_only_its_revision_and_cases(tmp_path):
    write_history(tmp_path, {"A b": STEP + [170] * 10, "C": STEP + [130] * 10})
    lines = f"# why\r\n\r\n{revision_of(10)[:7]} ^A b$\t# a #1 fix\r\n{revision_of(19)} # wrong\r\n0020 # too short\r\n"
    (tmp_path / "accepted.txt").write_bytes(lines.encode("utf-8-sig"))
    assert gate(tmp_path) == [("slower", "A b", 20), ("slower", "C", 10)]
    run = report("history", tmp_path, "--fail_on=slower")
    assert "accepted: a #1 fix" in run.out
    assert run.err == "note: accepted.txt accepts '0020', which is the revision of none of these runs\n"


def test_a_line_that_would_accept_nothing_or_anything_is_named(tmp_path):
    write_history(tmp_path, {"Gemm/m:1": STEP})
    assert f": {revision_of(10)} ^Gemm/ # why\n" in report("history", tmp_path, "--fail_on=slower").out
    for cases, status, said in ("Gemm/m:=n", 1, "matches no case's name"), ("[Softmax]", 2, "leave out the brackets"):
        (tmp_path / "accepted.txt").write_text(f"{revision_of(10)} {cases} # why")
        run = report("history", tmp_path, "--fail_on=slower")
        assert (run.status, said in run.err) == (status, True)


def test_a_broken_case_can_not_be_accepted(tmp_path):
    write_history(tmp_path, {"A": [1] * 6 + [failed("wrong")] * 2})
    (tmp_path / "accepted.txt").write_text(f"{revision_of(6)} # never mind\n")
    assert gate(tmp_path) == [("broken", "A", 6)]


def test_a_bad_line_or_verdict_is_named(tmp_path):
    write_history(tmp_path, {"A": STEP})
    assert report("history", tmp_path, "--fail_on=faster").status == 2
    (tmp_path / "accepted.txt").write_text("r1 # fine\nr2 ( # not\n")
    run = report("history", tmp_path, "--fail_on=slower")
    assert (run.status, "accepted.txt', line 2" in run.err) == (2, True)


@pytest.mark.parametrize("rows", [{}, {"A": 1}])
def test_a_latest_run_that_died_fails_only_the_gate(tmp_path, rows):
    write_history(tmp_path, {"A": [1] * 8})
    write_run(tmp_path / "dead.json", rows, 8, complete=False)
    assert report("history", tmp_path).status == 0
    run = report("history", tmp_path, "--fail_on=slower")
    assert (run.status, "dead.json" in run.out.partition("Not judged")[2]) == (1, True)


def test_copies_of_a_spike_make_no_step(tmp_path):
    write_history(tmp_path, {"A": noisy([100] * 9 + [200])})
    for name in "latest.json", "copy.json":
        (tmp_path / name).symlink_to("9.json")
    assert text(tmp_path).startswith("node: 0 steps in 10 runs")


def test_a_case_goes_on_when_it_gains_manual_time(tmp_path):
    write_history(tmp_path, {"A": STEP})
    for night in range(10):
        path = tmp_path / f"{night}.json"
        path.write_text(path.read_text().replace("/manual_time", ""))
    assert steps(tmp_path) == [("A", 10)]


@pytest.mark.parametrize("form", ["list", "label"])
def test_disturbed_runs_make_no_step(tmp_path, form):
    write_history(tmp_path, {"A": [100] * 10 + [disturbed(900, form)] * 10, "B": [disturbed(1, form)] * 20})
    assert (steps(tmp_path), gate(tmp_path)) == ([], [])
    assert text(tmp_path).count("disturbed, and so left out") == 2
