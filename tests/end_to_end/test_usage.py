import pytest
from conftest import QUICK, Executable, strict_json


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--case=Gem/m:1", "did you mean 'Gemm'?"),
        ("--case=Gemm/m:4G/n:4G/k:4G", "overflow"),
        ("--case=Layer/model:gpt2/tp:7", "tp 7 doesn't divide"),
        ("--benchmark_filter=FNN", "did you mean 'FFN'?"),
        ("--benchmark_fliter=FFN", "did you mean '--benchmark_filter'?"),
        ("--suite=smok", "did you mean 'smoke'?"),
        ("--benchmark_out=/no/such/folder/out.json", "No such file or directory"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(bench, flag, message):
    run = bench(flag)
    assert (run.status, run.out) == (2, "")
    assert len(run.err.splitlines()) == 1
    assert message in run.err


def test_a_refused_run_leaves_the_old_file(bench, tmp_path):
    file = tmp_path / "out.json"
    file.write_text("old")
    assert bench("--benchmark_filter=nothing", f"--benchmark_out={file}").status == 2
    assert file.read_text() == "old"


def test_describe_needs_no_device():
    run = Executable("bench")("--backend=cuda", "--describe", "--benchmark_format=json", "--case=Gemm/m:2/n:3/k:4")
    case = {"flop_count": 48, "bytes_moved": 52, "memory_bytes": 52, "peak_memory_bytes": 52, "steps": []}
    shapes = [("A", [2, 4], "input"), ("B", [3, 4], "input"), ("C", [2, 3], "output")]
    case["tensors"] = [{"name": name, "shape": shape, "type": "bf16", "role": role} for name, shape, role in shapes]
    assert strict_json(run.out) == {"cases": [{"name": "Gemm/m:2/n:3/k:4/layout:mk_nk/dtype:bf16", **case}]}


def test_describe_says_what_cannot_run_and_leaves_the_result_file(bench, tmp_path):
    run = bench("--describe", "--case=AllGather/size:4/ranks:8", f"--benchmark_out={tmp_path}/out.json")
    assert run.status == 0
    assert "the least size is 32 bytes" in run.err
    assert "--benchmark_out is left as it is" in run.err
    assert not list(tmp_path.iterdir())


def test_the_default_suite_has_ffn_cases_in_any_letter_case(bench):
    names = bench("--benchmark_list_tests", "--benchmark_filter=ffn").out.split()
    assert len(names) == 24
    assert all("/part:FFN" in name for name in names)


def test_without_a_gpu_auto_says_that_it_takes_the_cpu_and_cuda_is_an_error():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    run = Executable("bench").json("--case=Spin/us:1", env=hidden)
    assert run.context["backend"] == "cpu"
    assert "measuring the CPU" in run.err
    run = Executable("bench").json("--case=Spin/us:1", "--backend=cuda", env=hidden)
    assert (run.status, run.out) == (1, "")


def test_google_benchmarks_variables_are_defaults_for_its_flags(bench, tmp_path):
    file = tmp_path / "out.json"
    env = {"BENCHMARK_OUT": str(file), "BENCHMARK_REPETITIONS": "2", "BENCHMARK_FILTER": "us:1/"}
    assert bench(*QUICK, "--case=Spin/us:1,2", env=env).status == 0
    assert len(strict_json(file.read_text())["benchmarks"]) == 6
    assert len(bench.json("--case=Spin/us:1,2", "--benchmark_repetitions=1", env=env).rows) == 1


def test_a_dry_run_checks_each_case_once(bench):
    run = bench("--case=Spin/us:1", "--benchmark_dry_run", "--benchmark_repetitions=9", "--benchmark_format=json")
    assert [row["samples"] for row in run.rows] == [1]
    assert run.context["dry_run"] is True


def test_a_long_list_of_cases_runs_whole_and_in_order(bench):
    run = bench.json("--case=Spin/us:1..600+1", "--benchmark_dry_run")
    assert [row["name"] for row in run.rows] == [f"Spin/us:{us}/manual_time" for us in range(1, 601)]


def test_help_and_version(bench):
    assert "--benchmark_min_time" in bench("--help").out
    assert bench("--version").out.startswith("layerbench 0.")


def test_families_lists_those_of_the_smoke_suite_with_what_they_do(bench):
    listed = dict(line.split(maxsplit=1) for line in bench("--families").out.splitlines())
    names = bench("--suite=smoke", "--benchmark_list_tests", ranks=2).out.split()
    assert set(listed) == {name.split("/")[0] for name in names}
    assert listed["SwiGlu"] == "SiLU(gate) x up"


def test_describe_gives_the_memory_that_a_chain_needs_at_once(bench):
    run = bench("--case=Layer/model:llama2-7b/part:FFN/seq:8/hidden:16/ffn:32", "--describe", "--benchmark_format=json")
    (case,) = strict_json(run.out)["cases"]
    x_and_weights, wide = 8 * 16 + 2 * 16 + 3 * 16 * 32, 8 * 64
    assert case["peak_memory_bytes"] == 4 * (x_and_weights + wide + wide // 2)  # during the activation


@pytest.mark.parametrize("key", ["models", "trace"])
def test_the_keys_of_a_model_and_a_trace_are_not_free_for_the_context(bench, key):
    assert "is a key of the result's own" in bench(f"--benchmark_context={key}=x").err
