import pytest
from conftest import strict_json

FREE = "--case=AllGatherGemm/outer:64/inner:32/tokens:16"


@pytest.mark.parametrize("tp", [1, 2, 4, 8])
def test_describe_gives_the_originals_flops(bench, tp):
    scenarios = {
        "llama_07B_MHA": (32768, 4096, 4096 // tp, 3),
        "llama_07B_FFN": (32768, 4096, 11008 // tp, 2),
        "llama_70B_MHA": (2048 * tp, 8192, 8192 // tp, 3),
        "llama_70B_FFN": (2048 * tp, 8192, 22016 // tp, 2),
    }
    keys = f"scenario:{','.join(scenarios)}/method:nccl_reference/tp:{tp}"
    flags = f"--case=AllGatherGemm/{keys}", f"--case=GemmReduceScatter/{keys}", "--describe", "--benchmark_format=json"
    expected = {
        f"{family}/scenario:{name}/tokens:{m}/method:sequential/dtype:fp32/tp:{tp}": 2 * m * outer * inner * weights
        for name, (m, outer, inner, n) in scenarios.items()
        for family, weights in (("AllGatherGemm", n), ("GemmReduceScatter", 1))
    }
    assert {case["name"]: case["flop_count"] for case in strict_json(bench(*flags).out)["cases"]} == expected


def test_a_fused_row_has_its_speedup_whatever_the_filter_selects(bench):
    (row,) = bench.json(FREE, "--benchmark_filter=method:fused/", ranks=2).rows
    assert row["speedup"] > 0
    assert ("overlap_pct" in row) != ("no overlap_pct" in row.get("label", ""))


def test_the_console_sets_methods_side_by_side_and_says_what_is_not_verified(bench):
    run = bench(FREE, "--benchmark_min_time=3x", ranks=2)
    assert run.out.count("not verified") == 2
    shape, methods, times = run.out.splitlines()[-5:-2]
    assert shape == "AllGatherGemm/outer:64/inner:32/weights:1/tokens:16/dtype:fp32/tp:2"
    assert len(methods.split()) == times.count(" us") == 7


def test_profile_writes_a_timeline_beside_the_results(bench, tmp_path):
    assert bench.json(f"{FREE}/method:fused", "--profile", f"--benchmark_out={tmp_path}/out.json", ranks=2).status == 0
    (file,) = tmp_path.glob("*.trace.json")
    spans = [event for event in strict_json(file.read_text())["traceEvents"] if event["ph"] == "X"]
    for rank in 0, 1:
        assert {span["name"] for span in spans if span["pid"] == rank} == {"GEMM", "copy", "wait for a peer"}
    assert all(span["ts"] >= 0 and span["dur"] >= 0 for span in spans)


def test_with_two_ranks_the_ffn_filter_includes_them(bench):
    flags = "--benchmark_filter=FFN", "--benchmark_list_tests"
    families = {name.split("/")[0] for name in bench(*flags, ranks=2).out.split()}
    assert families == {"Layer", "AllGatherGemm", "GemmReduceScatter", "ParallelFFN"}
    on_three = bench(*flags, ranks=3)
    assert on_three.status == 0
    assert "tp 3 doesn't divide" in on_three.err


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("AllGatherGemm/outer:8/inner:8/tokens:7", "tp 2 doesn't divide tokens 7"),
        ("GemmReduceScatter/scenario:llama_07B_FFN/tp:3", "tp 3 doesn't divide the scenario's width 11008"),
        ("AllGatherGemm/scenario:llama_07B_FFN/inner:8", "give it or them"),
        ("ParallelFFN/batch:1/seq:8/hidden:8/dp:2/tp:2", "needs 4 ranks and has 2"),
    ],
)
def test_sizes_and_meshes_that_do_not_fit_are_refused_with_the_numbers(bench, case, message):
    run = bench(f"--case={case}", ranks=2)
    assert run.status == 2
    assert message in run.err
