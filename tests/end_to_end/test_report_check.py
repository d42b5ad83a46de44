"""bench-report check."""

import pytest
from conftest import strict_json
from histories import disturbed, failed, report, skipped, write_run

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
        ("AllReduce/size:4K busbw_GB/s>=0", 0, "met by 1 of 1 row"),
        ("AllReduce/size:4095 busbw_GB/s>=0", 1, "their names are like 'AllReduce/size:4096'"),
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


NCCL_START = "# nThread 1 nGpus 8 minBytes 1 maxBytes 8\n#\n# Using devices\nnode2: Test NCCL failure common.cu:958\n"


@pytest.mark.parametrize(
    ("good", "dead", "content", "cause"),
    [
        ("n1.json", "n2.json", "", "it is empty"),
        ("n1.json", "n2.out", NCCL_START, "ends before its table"),
        ("n1.json", "n2.out", "", "it is empty"),
        ("n1.json", "n2.log", "Segmentation fault\n", "neither"),
        ("n1.txt", "rack/n2.txt", "ssh: no route to host\n", "neither"),
        ("n1.json", "n2.json", '{"error": "node down"}', "not Google Benchmark's"),
        ("n1.json", "n2.json", '{"context": {"complete": false}, "benchmarks": []}', "ended early"),
        ("n1.json", "n2", None, "n2"),
    ],
)
def test_a_folder_does_not_pass_with_a_dead_node(tmp_path, good, dead, content, cause):
    write_run(tmp_path / good, {"a": 1})
    (tmp_path / dead).parent.mkdir(exist_ok=True)
    if content is None:
        (tmp_path / dead).symlink_to("nowhere")
    else:
        (tmp_path / dead).write_text(content)
    run = report("check", tmp_path, "--require=a real_time<2")
    assert (run.status, run.out.splitlines()[0]) == (1, "FAILED: 1 file could not be judged")
    assert dead in run.out.splitlines()[-1]
    assert cause in run.out.splitlines()[-1]


def test_notes_and_a_runs_other_output_fail_nothing(tmp_path):
    write_run(tmp_path / "n1.txt", {"a": 1})
    files = {"README": "", "README.txt": NCCL_START, "my notes.txt": "hot", "accepted.txt": "r1 # why", "x.md": "x"}
    for name, text in (files | {"n1.log": "done", "n1.err": "", "run.sh": "bench"}).items():
        (tmp_path / name).write_text(text)
    run = report("check", tmp_path, "--require=a real_time<2")
    assert (run.status, "README" in run.err) == (0, False)


@pytest.mark.parametrize(
    ("cases", "host", "note"),
    [
        ({"Norm": 1}, "n1", "this file lacks it"),
        ({"Gemm/m:1": 1}, "n2", "this file lacks it"),
        ({"Copy": 1}, "n2", "this file lacks it"),
        ({"Gemm/m:1": 1, "Gemm/m:2": skipped("no memory")}, "n2", "it was skipped in this file: no memory"),
    ],
)
def test_a_node_without_the_case_fails(tmp_path, cases, host, note):
    write_run(tmp_path / "n1.json", {"Gemm/m:1": 1, "Gemm/m:2": 1, "Norm": 1}, host_name="n1")
    lacking = write_run(tmp_path / "n2.json", cases, host_name=host)
    run = report("check", tmp_path, "--require=Gemm real_time>0", "--format=json")
    last = strict_json(run.out)["rules"][0]["failures"][-1]
    assert (run.status, last["file"], last["name"][:8], last["note"]) == (1, str(lacking), "Gemm/m:2", note)


def test_a_node_may_have_a_file_for_each_family(tmp_path):
    for host in "n1", "n2":
        for family in "AllReduce", "AllGather":
            write_run(tmp_path / f"{host}_{family}.json", {family: 1}, host_name=host)
    rules = "--require=AllReduce real_time>0", "--require=AllGather real_time>0"
    assert report("check", tmp_path, *rules).status == 0
    (tmp_path / "n2_AllGather.json").unlink()
    assert report("check", tmp_path, *rules).status == 1


@pytest.mark.parametrize("form", ["list", "label"])
@pytest.mark.parametrize(
    ("rule", "status", "said"),
    [("a real_time<2", 1, "it was disturbed"), ("a disturbed==1", 0, "Passed"), (". disturbed==0", 1, "met by 1 of 2")],
)
def test_a_disturbed_row_proves_no_time(tmp_path, form, rule, status, said):
    run = report("check", write_run(tmp_path / "run.json", {"a": disturbed(1, form), "b": 1}), f"--require=^{rule}")
    assert (run.status, said in run.out) == (status, True)
