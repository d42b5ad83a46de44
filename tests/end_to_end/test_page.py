"""The dashboard's views in headless Chromium. test_page_panels.py has the panels of a run."""

# ruff: noqa: RUF001 (the page has real minus and multiplication signs)

import json
import random

import pytest
from conftest import strict_json
from histories import disturbed, failed, noisy, page_of, report, revision_of, skipped, work, write_history, write_run

pytest_plugins = ["browser_fixtures"]

COMMITS = "https://example.org/commit"
GEMM = "Gemm/m:64/n:64/k:64/dtype:fp32"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history") / "results"
    series = {
        GEMM: [work(time, 2e8, 1e6) for time in [100] * 20 + [125] * 10],
        "Mended": [100] * 10 + [150] * 10 + [100] * 10,
        "Twice": [100] * 5 + [150] * 5 + [100] * 15 + [200] * 5,
        "Gain": [100] * 15 + [50] * 15,
        "Broken": [100] * 27 + [failed("y is wrong")] * 3,
        "Fresh": [100] * 29 + [300],
        "Noisy": [*noisy([100] * 29, 0.1), 110],
        "Gone": [100] * 20 + [None] * 10,
    }
    write_history(folder / "node", series, lambda night: {"versions": {"driver": "550" if night < 20 else "570"}})
    write_history(folder / "calm", {GEMM: [400] * 8}, lambda night: {"machine": "calm"})
    return page_of(folder, f"--commit_url={COMMITS}")


def test_it_opens_on_what_regressed_and_where(browser, history):
    browser.open(history)
    assert browser.texts("h2") == ["node", "calm"]
    assert browser.texts(".tiles")[0] == "2 slower 1 broken 1 unconfirmed 1 got faster"
    broken, twice, gemm, fresh = browser.texts(".machine:first-child .card:has(table)")
    assert broken == "1 case broken Broken y is wrong since 2026-01-28 02:00 0027abcd"
    assert twice.endswith("Twice 100 µs → 200 µs 2×")
    assert gemm == (
        "1 case slower since 2026-01-21 02:00 0019abcd → 0020abcd · compare these runs "
        f"Also changed: versions.driver: 550 → 570 {GEMM} 100 µs → 125 µs +25.0%"
    )
    assert fresh.endswith("Fresh since 0029abcd 100 µs → 300 µs 3×")
    assert browser.texts("summary") == [
        "Gains (1)",
        "Slowdowns that are over (2)",
        "Not measured in the latest run (1)",
    ]
    assert browser.texts(f'a[href="{COMMITS}/{revision_of(20)}"]') == ["0020abcd"]


def test_every_view_opens_on_the_machine_with_a_problem(browser, history):
    browser.open(history)
    for view in "History", "Run":
        browser.follow(view)
        assert browser.texts("#machine")[0] == "node · 1 broken calm"
        assert browser.one("#machine").get_attribute("value") == "node"
    browser.follow("Compare")
    assert browser.one("#new").get_attribute("value") == "node/29.json"


def test_machines_stand_by_the_gravity_of_their_problems(browser, tmp_path):
    endings = {"a": [100] * 4, "b": [100] * 3 + [None], "c": [100] * 3 + [300], "d": [150] * 4, "e": [failed("no")] * 4}
    for name, ending in endings.items():
        series = {"A": [100] * 6 + ending, "B": [1] * 10}
        write_history(tmp_path / "results" / name, series, lambda night, name=name: {"machine": name})
    browser.open(page_of(tmp_path / "results"))
    assert browser.texts("h2") == ["e", "d", "c", "b", "a"]
    browser.follow("Run")
    assert browser.texts("#machine") == ["e · 1 broken d · 1 slower c · 1 unconfirmed b · 1 not measured a"]


def test_a_change_shows_the_title_of_its_commit(browser, tmp_path):
    series = {
        "Step": [100] * 10 + [150] * 10,
        "Weather": [100] * 15 + [150] * 5,
        "Broken": [100] * 17 + [failed("no")] * 3,
        "Fresh": [100] * 19 + [300],
    }

    def context(night):
        commit = 14 if night == 15 else night
        return {"revision": revision_of(commit)} | ({"revision_title": f"<i>Größe</i> {commit}"} if night > 9 else {})

    browser.open(page_of(write_history(tmp_path / "results", series, context)))
    assert browser.texts(".commit") == [f"<i>Größe</i> {night}" for night in (17, 10, 19)]
    assert "Also changed" not in browser.texts("#content")[0]
    browser.follow("Step")
    assert "0009abcd → 0010abcd <i>Größe</i> 10 open" in browser.texts("td")


def test_open_and_accepted_steps_stand_apart(browser, tmp_path):
    step = [100] * 10 + [150] * 10
    folder = write_history(tmp_path / "results", {"Open": step, "Meant": step, "Fresh": [100] * 19 + [200]})
    write_run(folder / "dead.json", {}, 20, complete=False)
    reason = "<img src=x> rounds correctly"
    (folder / "accepted.txt").write_text(f"{revision_of(10)} Meant # {reason}\n{revision_of(19)} # safer\n")
    browser.open(page_of(folder))
    assert browser.texts(".tiles") == ["1 slower 0 broken 0 unconfirmed 0 got faster 2 accepted"]
    still_open, accepted = browser.texts(".card:has(table)")
    assert still_open.endswith("compare these runs Open 100 µs → 150 µs +50.0%")
    assert f"Meant since 0010abcd, accepted: {reason}" in accepted
    assert "Fresh since 0019abcd, accepted: safer" in accepted
    for case, standing in ("Meant", f"accepted: {reason}"), ("Open", "open"):
        browser.go(view="history", case=case)
        assert browser.texts(".standing") == [standing]


def test_a_disturbed_run_is_never_slower(browser, tmp_path):
    series = {"A": [100] * 8 + [disturbed(900)], "B": [disturbed(5)] * 9}
    browser.open(page_of(write_history(tmp_path / "results", series)))
    assert browser.texts(".tiles") == ["0 slower 0 broken 0 unconfirmed 0 got faster"]
    assert browser.lines()[0][1] == list(enumerate([1] * 8))
    browser.go(view="compare")
    assert browser.texts("tbody tr")[0] == "A (ungated, disturbed) 100 µs 900 µs 9× unclear"
    browser.go(view="history")
    assert len(browser.texts(".card")) == 2


def test_a_case_has_its_chart_in_any_metric_and_a_link_keeps_the_view(browser, history):
    browser.open(history)
    browser.follow(GEMM)
    assert browser.lines()[0][1] == list(enumerate([100] * 20 + [125] * 10))
    browser.choose("metric", "TFLOP/s")
    browser.refresh()
    (_, points), _, (_, level), (_, low), (_, high) = browser.lines()
    assert [y for _, y in points] == pytest.approx([2] * 20 + [1.6] * 10)
    assert [x for x, _ in level] == [-0.5, 19.5, 19.5, 29.5]
    assert low[0][1] < 2 < high[0][1]
    browser.choose("machine", "calm")
    assert browser.lines()[0][1] == list(enumerate([400] * 8))
    browser.back()
    browser.settle()
    assert len(browser.lines()[0][1]) == 30


def test_a_point_leads_to_its_run(browser, history):
    browser.open(history, view="history", machine="node", case=GEMM)
    browser.click_point(20)
    browser.wait_until(lambda: "run=node%2F20.json" in browser.current_url)


def test_long_lists_grow_to_their_end(browser, history):
    browser.open(history, view="history", machine="node", case="Mended")
    rows = ".card:last-child tbody tr"
    assert len(browser.texts(rows)) == 10
    browser.one(".more").click()
    assert (len(set(browser.texts(rows))), browser.texts(".more")) == (30, [])


def test_search(browser, history):
    browser.open(history, view="history", machine="node")
    browser.one("#search").send_keys("FP32 gemm")
    browser.wait_until(lambda: browser.texts(".card h3") == [GEMM])
    browser.refresh()
    assert browser.texts(".card h3") == [GEMM]
    browser.go(search="nothing")
    assert "No case has" in browser.texts("#content")[0]


def test_any_two_runs_are_compared(browser, history):
    browser.open(history, view="compare", machine="node")
    browser.choose("old", "node/0.json")
    verdicts = {row.split()[0]: row.split()[-1] for row in browser.texts(".card:last-child tbody tr")}
    assert list(verdicts.items()) == [
        ("Broken", "broken"),
        ("Gone", "missing"),
        *((name, "slower") for name in ("Fresh", "Twice")),
        (GEMM, "unclear"),
        ("Gain", "faster"),
        ("Noisy", "same"),
        ("Mended", "same"),
    ]
    assert browser.texts(".facts tbody tr") == ["versions.driver 550 570"]
    browser.choose("old", "calm/0.json")
    assert f"{GEMM} 400 µs 125 µs −68.8% faster" in browser.texts("tr")


@pytest.mark.parametrize(("count", "noise", "shift"), [(6, 0.02, 1), (16, 0.01, 1), (300, 0.004, 1), (300, 0.02, 1.1)])
def test_the_page_gives_the_verdicts_of_compare(browser, tmp_path, count, noise, shift):
    generator = random.Random(count)

    def write(night):
        cases = {}
        for index in range(count):
            change = shift * generator.choice([1, 1, 1, generator.lognormvariate(0, 0.5)]) if night else 1
            time = round(1000 * change * generator.lognormvariate(0, noise), 1)
            usual = [time] * 8 + [{"real_time": time, "noise_pct": generator.uniform(0, 40)}] * 4
            cases[f"Case{index}"] = generator.choice([*usual, disturbed(time), failed("no"), skipped("no"), None])
        path = write_run(tmp_path / "results" / f"{night}.json", cases, night)
        run = strict_json(path.read_text())
        run["benchmarks"] += [row | {"real_time": row["real_time"] * 1.2} for row in run["benchmarks"][::5]]
        path.write_text(json.dumps(run))
        return path

    compared = strict_json(report("compare", write(0), write(1), "--format=json").out)["cases"]
    expected = {case["name"].removesuffix("/manual_time"): case["verdict"] for case in compared}
    assert count < 300 or len(set(expected.values())) == 8
    browser.open(page_of(tmp_path / "results"), view="compare")
    while browser.texts(".more"):
        browser.one(".more").click()
    assert {row.split()[0]: row.split()[-1] for row in browser.texts(".card:last-child tbody tr")} == expected


def test_numbers_at_the_edges_of_their_units(browser, history):
    browser.open(history)
    times = browser.execute_script("return [0.25, 99.99, 999.4, 999.7, 1500, 2e10].map(formatTime)")
    assert times == ["250 ns", "100 µs", "999 µs", "1,000 µs", "1.50 ms", "20,000 s"]


def test_a_link_to_what_is_gone_says_so(browser, history):
    browser.open(history, view="run", run="node/99.json")
    assert browser.texts("p.doubt") == ["The link names node/99.json, which is not on this page."]


def visit_every_view(browser, case):
    """Yields once on each view and panel."""
    for view in ("regressions", "history", "compare", "run"):
        browser.go(view=view)
        yield
    for panel in browser.texts(".tabs a"):
        browser.follow(panel)
        yield
    browser.go(view="history", case=case)
    yield


def test_every_view_of_a_real_run_fits_a_phone(browser, bench, tmp_path):
    run = bench.json("--suite=smoke", ranks=2)
    for name in ("a", "b"):
        (tmp_path / f"{name}.json").write_text(run.out.replace(run.context["revision"], name))
    browser.open(page_of(tmp_path), width=360)
    for _ in visit_every_view(browser, run.rows[0]["name"].removesuffix("/manual_time")):
        assert browser.texts(".card")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
        assert not {"NaN", "undefined", "null", "Infinity"} & set(browser.texts("body")[0].split())


def test_a_phone_shows_the_whole_name_of_a_run_and_tells_runs_of_one_minute_apart(browser, tmp_path):
    for second in 10, 40:
        context = {"date": f"2026-01-01T02:00:{second}+00:00", "revision": "0123456789ab-dirty"}
        write_run(tmp_path / "results" / f"{second}.json", {GEMM: second}, **context)
    browser.open(page_of(tmp_path / "results"), width=390, view="run")
    assert browser.texts("#run") == ["2026-01-01 02:00:40 · 01234567-dirty 2026-01-01 02:00:10 · 01234567-dirty"]
    spare = """const select = document.getElementById("run"), given = select.offsetWidth;
        select.style.cssText = "width: max-content; max-width: none";
        return given - select.offsetWidth"""
    assert browser.execute_script(spare) >= 0


def test_names_labels_and_notes_stay_text(browser, tmp_path):
    words = "</script><!--<img src=x>&amp;{{script}}\"'#%"
    series = {
        f"{words}/size:{size}/{words}:{words}": [{"real_time": t, "label": words, words: 1} for t in [1] * 4 + [2] * 4]
        for size in (1, 2, 3)
    }
    series["__proto__"] = [failed(words)] * 8
    context = dict.fromkeys(("machine", "revision", "revision_title", "notes", words), words)
    folder = write_history(tmp_path / "results", series, lambda night: context)
    browser.open(page_of(folder, f"--title={words}", f"--commit_url={COMMITS}"))
    assert browser.title == words
    for _ in visit_every_view(browser, next(iter(series))):
        assert words in browser.texts("#content")[0]
        assert browser.execute_script("return [document.images.length, document.scripts.length]") == [0, 3]
    assert len(browser.lines()[0][1]) == 8


def test_the_theme_follows_the_system_and_the_button(browser, history):
    def is_dark():
        return int(browser.one("body").value_of_css_property("background-color")[5:].split(",")[0]) < 128

    browser.open(history, scheme="dark")
    assert is_dark()
    browser.one("#theme").click()
    assert not is_dark()
