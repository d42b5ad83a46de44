"""bench-report check."""

import pytest
from conftest import strict_json
from histories import failed, report, skipped, write_run

CASES = {
    "AllReduce/size:1024": {"real_time": 100, "busbw_GB/s": 5},
    "AllReduce/size:4096": {"real_time": 7, "busbw_GB/s": 350},
    "AllReduce/size:8192": skipped("no memory"),
    "Gemm/m:1": {"real_time": 1, "TFLOP/s": 600},
    "Gemm/m:2": failed("wrong"),
}


@pytest.fixture
def results(tmp_path):
    return write_run(tmp_path / "run.json", CASES)


@pytest.mark.parametrize(
    ("rule", "status", "said"),
    [
        ("size:4096 busbw_GB/s>=350", 0, "met by 1 of 1 row"),
        ("size:4096$  busbw_GB/s >= 3.5e2 ", 0, "Passed"),
        ("size:4096 busbw_GB/s>350", 1, "met by 0 of 1 row"),
        ("size:4096 busbw_GB/s==350", 0, "Passed"),
        ("size:4096 busbw_GB/s!=350", 1, "FAILED"),
        ("AllReduce busbw_GB/s>=350", 1, "AllReduce/size:1024"),
        ("AllReduce busbw_GB/s<351", 0, "met by 2 of 2 rows; 1 skipped"),
        ("size:1024 real_time==100", 0, "Passed"),
        ("AllReduce real_time<=99", 1, "met by 1 of 2 rows"),
        ("size:8192 busbw_GB/s>=0", 1, "matches no measured row"),
        ("Softmax GB/s>=0", 1, "matches no measured row"),
        ("AllReduce/size:4K busbw_GB/s>=0", 1, "their names are like 'AllReduce/size:4096'"),
        ("Gemm/m:1 TFLOP/s>=601", 1, "FAILED: 1 of 1 rule"),
        ("Gemm TFLOP/s>=1", 1, "it failed: wrong"),
        ("Gemm/m:1 TFLOPS>=1", 1, "did you mean 'TFLOP/s'"),
    ],
)
def test_rules(results, rule, status, said):
    run = report("check", results, f"--require={rule}")
    assert run.status == status
    assert said in run.out


@pytest.mark.parametrize(
    "rule", ["", "Gemm TFLOP/s", "TFLOP/s>=1", "Gemm TFLOP/s=>1", "Gemm TFLOP/s>=1,5", "Gemm x>=nan", "( x>1", ">=1"]
)
def test_a_malformed_rule_is_bad_usage(results, rule):
    run = report("check", results, f"--require={rule}")
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)


def test_no_rule_is_bad_usage(results, tmp_path):
    (tmp_path / "rules").write_text("# none yet\n")
    assert report("check", results).status == report("check", results, f"--rules={tmp_path}/rules").status == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_rules_file(results, tmp_path, encoding):
    rules = tmp_path / "rules.txt"
    text = "# links\r\n\r\nsize:4096\tbusbw_GB/s>=350  # NVLink\r\nm:1 TFLOP/s>=700\r\n"
    rules.write_bytes(text.encode(encoding))
    run = report("check", results, f"--rules={rules}", "--require=m:1 real_time<2", "--format=json")
    assert run.status == 1
    found = {rule["rule"]: [failure["value"] for failure in rule["failures"]] for rule in strict_json(run.out)["rules"]}
    assert found == {"size:4096\tbusbw_GB/s>=350": [], "m:1 TFLOP/s>=700": [600], "m:1 real_time<2": []}

    rules.write_bytes((text + "oops").encode(encoding))
    assert "line 5" in report("check", results, f"--rules={rules}").err


def test_a_folder_names_the_machine_that_fails(tmp_path):
    for node, rate in ("good", 400), ("bad", 349.99):
        write_run(tmp_path / f"{node}.json", {"AllReduce": {"real_time": 1, "busbw_GB/s": rate}})
    run = report("check", tmp_path, "--require=. busbw_GB/s>=350")
    assert run.status == 1
    assert ("bad.json" in run.out, "349.99" in run.out, "good.json" in run.out) == (True, True, False)


def test_an_unfinished_run_does_not_pass(tmp_path):
    run = report("check", write_run(tmp_path / "run.json", {"a": 1}, complete=False), "--require=a real_time<2")
    assert run.status == 1
    assert "ended early" in run.out


@pytest.mark.parametrize("crashed", ["json", "json without rows", "nccl-tests"])
def test_a_folder_does_not_pass_with_the_file_of_a_run_that_crashed(tmp_path, crashed):
    good = write_run(tmp_path / "good.json", {"a": 1})
    (tmp_path / "job.out").write_text("starting on 2 nodes\n")
    assert report("check", tmp_path, "--require=a real_time<2").status == 0

    if crashed == "json without rows":
        write_run(tmp_path / "crashed", {}, complete=False)
    else:
        log = "# Rank 0 Pid 1 on node device 0 [0x00] Chip\n# size count type time algbw busbw\n"
        (tmp_path / "crashed").write_text(good.read_text()[:-20] if crashed == "json" else log)
    run = report("check", tmp_path, "--require=a real_time<2", "--format=json")
    assert (run.status, strict_json(run.out)["unfinished"]) == (1, [str(tmp_path / "crashed")])
