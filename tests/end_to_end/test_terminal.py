"""What a terminal shows, and that files and pipes still get the plain table."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import QUICK, Executable, execute, strict_json
from histories import write_history
from terminal import in_terminal

ROOT = Path(__file__).parents[2]
REPORT = Executable("bench-report")
TINY_GPT = "--case=Layer/seq:8/hidden:256/heads:4/vocab:5001/cache:warm"
both_widths = pytest.mark.parametrize("columns", [80, 120])


def shown(command, columns, status=0, **settings):
    screen = in_terminal(command, columns, **settings)
    assert screen.status == status, screen.text
    assert [line for line in screen.drawn if len(line) > columns] == []
    return screen


def next_command(screen):
    return shlex.split(screen.text.split("\nNext, to ")[1].replace("\\\n", "").splitlines()[1])


@both_widths
def test_the_ffn_run_has_a_heading_for_each_model_and_ends_with_the_shares(bench, columns):
    screen = shown(bench.command("--benchmark_filter=FFN", "--benchmark_min_time=3x"), columns)
    headings = [line for line in screen.lines if line.startswith("Layer/")]
    assert headings[0] == "Layer/model:gpt2/batch:1/seq:512/dtype:fp32/tp:1"
    assert len(headings) == 4
    assert len(re.findall(r"^  FFN\w* +[\d.]+ [um]?s .* [\d.]+%  [█-▏]", screen.text, re.MULTILINE)) == 24
    assert ("p95" in screen.text) == (columns == 120)
    shares = screen.text.split("Where the time")[1].split("model:gpt3")[0]
    assert sum(map(int, re.findall(r"(\d+)%", shares))) == pytest.approx(100, abs=3)  # each is rounded
    assert next_command(screen)[-1] == "--model=gpt2"


@both_widths
def test_a_models_report_fits(bench, columns):
    screen = shown(bench.command("--model=gpt2", "--suggest", TINY_GPT, *QUICK, "--threads=1"), columns)
    assert len(re.findall(r"^  FFN_up ", screen.text, re.MULTILINE)) == 2  # its row and its share, and no candidate
    assert "tokens/s" in screen.text
    assert re.search(r"hidden:\d+/heads:\d+/", screen.text)


@both_widths
def test_a_sweep_on_two_ranks_shows_progress_and_ends_with_its_best_and_worst(bench, columns, tmp_path):
    file = tmp_path / "sweep.json"
    command = bench.command("--case=AllReduce/size:1K..4Mx4", *QUICK, f"--benchmark_out={file}", ranks=2)
    screen = shown(command, columns, cwd=tmp_path)
    assert any(line.startswith("[7/7]") for line in screen.drawn)
    assert "[7/7]" not in screen.text
    assert "AllReduce/dtype:fp32/ranks:2" in screen.lines
    sizes = re.findall(r"^ +(\d+[KM]) +[\d.]+ .?s ", screen.text, re.MULTILINE)
    assert sizes == ["1K", "4K", "16K", "64K", "256K", "1M", "4M"]
    rates = [row["busbw_GB/s"] for row in strict_json(file.read_text())["benchmarks"]]
    for word, rate in ("best", max(rates)), ("worst", min(rates)):
        figure, size = re.search(rf"{word} +([\d.]+) GB/s busbw +size:(\w+)", screen.text).groups()
        assert (float(figure), size) == (pytest.approx(rate, rel=0.006), sizes[rates.index(rate)])
    assert execute(["env", "-C", tmp_path, *next_command(screen)]).status == 0
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_file_gets_full_names_also_when_mpirun_gives_the_rank_a_terminal(bench, ranks, tmp_path):
    with (tmp_path / "out.txt").open("w") as file:
        screen = shown(bench.command("--case=Spin/us:1,2", *QUICK, ranks=ranks), 80, stdout=file)
    text = (tmp_path / "out.txt").read_bytes().decode()
    assert re.findall(r"^Spin\S+", text, re.MULTILINE) == ["Spin/us:1/manual_time", "Spin/us:2/manual_time"]
    assert "\x1b" not in text
    assert "Next" not in text
    assert any(line.startswith("[2/2]") for line in screen.drawn)


def test_a_pipe_in_a_script_around_the_rank_gets_full_names(bench):
    *launcher, program, backend = bench.command(ranks=1)
    script = shlex.join([program, backend, "--case=Spin/us:1", *QUICK]) + " | cat"
    assert "Spin/us:1/manual_time" in in_terminal([*launcher, "sh", "-c", script], 80).text


def test_columns_overrides_what_the_output_is(bench):
    flags = "--case=Spin/us:1,2", *QUICK
    assert "Best and worst" in bench(*flags, "--columns=80").out
    assert "Spin/us:1/manual_time" in in_terminal(bench.command(*flags, "--columns=0"), 80).text


def test_a_reason_is_given_once_and_shuffled_repetitions_stand_in_order(bench):
    flags = "--case=Copy/rows:1,2,3/cols:8/dtype:fp32,tf32/cache:warm", "--benchmark_repetitions=2"
    screen = shown(bench.command(*flags, *QUICK, "--benchmark_enable_random_interleaving"), 80)
    assert screen.text.count("skipped") == 3
    assert screen.text.count("only GEMMs have tf32") == 1
    assert re.findall(r"^ +(\d) +fp32 ", screen.text, re.MULTILINE) == ["1", "2", "3"]
    assert screen.text.count(" median ") == 3


def test_an_error_is_shown_whole_and_the_next_command_repeats_it(planted):
    screen = shown(planted.command("--case=Spin/us:1", "--case=Planted/fault:wrong_element", *QUICK), 60, status=1)
    again = execute(next_command(screen))
    message = re.search(r"ERROR: (.*)", again.out)[1]
    assert message in " ".join(screen.text.split())
    assert "Spin" not in again.out.split("\nCase")[1]


def test_a_long_command_can_be_pasted(bench):
    pattern = "--case=Copy/rows:" + ",".join(map(str, range(1, 40))) + "/cols:=2*rows/dtype:fp32/cache:warm"
    command = bench.command(pattern, *QUICK, "--notes=it's 日本語 " + "x" * 90)
    text = shown(command, 120).text.split("\nNext, to ")[1].split("\n", 1)[1]
    words = subprocess.run(["sh", "-c", "printf '%s\\n' " + text], capture_output=True, text=True).stdout.splitlines()
    assert words[1:] == [*command[1:], "--benchmark_out=run.json"]


@both_widths
def test_the_reports_fit_and_lose_no_case(columns, tmp_path):
    folder = ROOT / "results" / "AMD-EPYC-x1"
    old, *_, new = sorted(folder.glob("*.json"))
    screen = shown(REPORT.command("compare", old, new), columns)
    assert "Gemm/layout:mk_nk/dtype:fp32" in screen.lines
    cases = strict_json(REPORT("compare", old, new, "--format=json").out)["cases"]
    assert len(re.findall(r"^(?:unclear|same) .* to ", screen.text, re.MULTILINE)) == len(cases)
    assert "noise_pct<0" in shown(REPORT.command("check", folder, "--require=. noise_pct<0"), columns, status=1).text
    write_history(tmp_path, {"Softmax/rows:1024": [100] * 10 + [125] * 5}, lambda _: {"machine": "a long name " * 4})
    gate = shown(REPORT.command("history", tmp_path, "--fail_on=slower"), columns, status=1)
    assert re.search(r"^slower .* 100 us +125 us +\+25.0%", gate.text, re.MULTILINE)
    assert "step" in shown(REPORT.command("history", ROOT / "results"), columns).text


@both_widths
def test_descriptions_replays_and_refusals_fit(bench, columns):
    assert "Parameters" in shown(bench.command("--describe", "--model=llama3-70b"), columns).text
    trace = f"--trace={ROOT}/tests/recordings/fsdp/profile"
    assert "p95 us" in shown(bench.command(trace, *QUICK, ranks=2), columns).text
    assert "SwiGlu" in shown(bench.command("--case=Nothing"), columns, status=2).text


@both_widths
def test_every_help_fits(bench, columns):
    families = [line.split()[0] for line in bench("--families").out.splitlines()]
    commands = REPORT("--complete=").out.split()
    assert "compare" in commands
    for flags in ["--help"], ["--families"], *([f"--help={family}"] for family in families):
        shown(bench.command(*flags), columns)
    for flags in ["--help"], *([command, "--help"] for command in commands):
        shown(REPORT.command(*flags), columns)
