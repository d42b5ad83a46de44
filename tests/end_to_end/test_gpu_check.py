"""scripts/gpu-check, on fake executables and with a PATH that has none of this machine's GPU tools."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import BUILD, execute

ROOT = Path(__file__).parents[2]
TOOLS = "bash cp cut date dirname env grep ldd mkdir mktemp paste rm sed sha256sum sleep sort tee timeout tr"
STEPS = ["start", "tests", "ffn", "mpi", "smoke-2-ranks", "memcheck", "memcheck-2-ranks", "suite", "pytorch"]
STEPS += ["tests-2-ranks", "racecheck", "racecheck-2-ranks"]
SANITIZED = [step for step in STEPS if "check" in step]
ON_TWO_RANKS = [step for step in STEPS if step.endswith("-2-ranks") or step == "mpi"]
WRITE_RESULT = 'for a; do case $a in --benchmark_out=*) cp result.json "${a#*=}";; esac; done'
REAL_RESULT = min((ROOT / "results").glob("*/*.json"))


@dataclass
class Machine:
    folder: Path

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def fake(self, name, body=""):
        self.write(name, f"#!/bin/sh\n{body}\n").chmod(0o755)

    def remove(self, name):
        (self.folder / name).unlink()

    def log(self, step):
        return (self.folder / "out" / f"{step}.log").read_text()

    def start(self, *flags, **env):
        command = [ROOT / "scripts/gpu-check", "--bin=build dir", "--out=out", *flags]
        env = {"PATH": str(self.folder / "path"), "CUDA_HOME": str(self.folder / "cuda")} | env
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)

    def finish(self, process, steps=STEPS):
        """The exit status, and for each step its result and the note."""
        table = process.communicate(timeout=60)[0]
        rows = {line[:17].strip(): (line[18:28].strip(), line[38:]) for line in table.splitlines()[1:]}
        if rows:
            assert list(rows) == steps
            assert table == (self.folder / "out/summary.txt").read_text()
        return process.returncode, rows

    def check(self, *flags, **env):
        return self.finish(self.start(*flags, **env))

    def check_only(self, *steps, **env):
        return self.finish(self.start(f"--steps={','.join(steps)}", **env), ["start", *dict.fromkeys(steps)])

    def measures(self, **context):
        document = json.loads(REAL_RESULT.read_text())
        local = {"executable": f"{self.folder}/bench", "command_line": f"{self.folder}/bench"}
        document["context"] |= local | {"machine": "Fake GPU x1", "revision": "abc123"} | context
        self.write("result.json", json.dumps(document, indent=2))

    def filed(self):
        return sorted((self.folder / "out").glob("results/*/*"))


def not_passed(rows):
    return {step: result for step, (result, _) in rows.items() if result != "passed"}


@pytest.fixture
def machine(tmp_path):
    """Has one GPU and every optional tool, and passes."""
    made = Machine(tmp_path)
    made.measures()
    made.fake("build dir/bench", WRITE_RESULT)
    made.fake("build dir/device_tests")
    made.write("build dir/generated/build_config.h", "#define LAYERBENCH_CPU 1\n#define LAYERBENCH_MPI 1\n")
    made.fake("cuda/bin/compute-sanitizer", 'while [ ! -x "$1" ]; do shift; done; exec "$@"')
    made.fake("path/nvidia-smi", "echo GPU 0: Fake")
    made.fake("path/mpirun", 'echo "interface=$NCCL_SOCKET_IFNAME"; shift 2; exec "$@"')
    made.write("site/torch/__init__.py", "")
    made.write("site/torch/version.py", "cuda: Optional[str] = '13.0'\n")
    made.fake(
        "path/python3",
        f'[ "$1" != -c ] || PYTHONPATH="{tmp_path}/site" exec "{sys.executable}" -S "$@"\n'
        'echo "libraries=$LD_LIBRARY_PATH."',
    )
    for tool in TOOLS.split():
        (tmp_path / "path" / tool).symlink_to(shutil.which(tool))
    return made


def test_everything_passes(machine):
    status, rows = machine.check()
    assert (status, not_passed(rows)) == (0, {})
    assert "--huge" in machine.log("tests")
    assert "--tool racecheck" in machine.log("racecheck")
    assert (machine.folder / "out/suite.json").exists()
    assert "--benchmark_filter=FFN" in machine.log("ffn")
    assert "device_tests --backend=cuda" in machine.log("tests-2-ranks")


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_each_rank_has_its_own_sanitizer(machine, tool):
    assert machine.check_only(f"{tool}-2-ranks")[0] == 0
    pattern = rf"mpirun -n 2 \S+/compute-sanitizer --tool {tool} .*--report-api-errors no .* --share_gpus"
    assert re.search(pattern, machine.log(f"{tool}-2-ranks"))


def test_named_steps_run_alone_and_keep_what_others_left(machine):
    assert machine.check_only("suite")[0] == 0
    status, rows = machine.check_only("pytorch", "tests")
    assert (status, not_passed(rows)) == (0, {})
    logs = {log.stem for log in (machine.folder / "out").glob("*.log")}
    assert logs == {"nvidia-smi", "start", "suite", "pytorch", "tests"}


def test_a_named_step_that_cannot_run_fails_the_check(machine):
    machine.remove("cuda/bin/compute-sanitizer")
    status, rows = machine.check_only("memcheck")
    assert (status, not_passed(rows)) == (1, {"memcheck": "skipped"})


def test_the_total_time_ends_the_check(machine):
    machine.fake("build dir/device_tests", "sleep 50")
    status, rows = machine.check("--total=4")
    assert (status, not_passed(rows)) == (1, {"tests": "timed out"} | dict.fromkeys(STEPS[2:], "not run"))
    assert rows["tests"][1] == rows["ffn"][1] == "the total of 4 s was used up"


def test_timings_are_filed_as_nightly_files_them(machine):
    machine.check()
    names = [re.sub(r"/\d{8}T\d{6}\.\d{3}Z_", "/TIME_", f"{path.parent.name}/{path.name}") for path in machine.filed()]
    assert names == ["Fake-GPU-x1/TIME_default-53fdf2_abc123.json", "Fake-GPU-x1/TIME_gpu-check_abc123.json"]
    for path in machine.filed():
        assert str(machine.folder) not in path.read_text()
        assert json.loads(path.read_text())["benchmarks"] == json.loads(REAL_RESULT.read_text())["benchmarks"]
    assert execute([BUILD / "bench-report", "history", machine.folder / "out/results"]).status == 0


def test_a_step_can_be_repeated(machine):
    machine.check_only("ffn", "ffn", "ffn")
    assert len(machine.filed()) == 3


@pytest.mark.parametrize(("context", "ending"), [({"emulated": True}, ""), ({"dry_run": True}, ""), ({}, "exit 1")])
def test_times_that_mean_nothing_are_not_filed(machine, context, ending):
    machine.measures(**context)
    machine.fake("build dir/bench", f'{WRITE_RESULT}; [ "$1" = --version ] && exit; {ending or "exit 0"}')
    machine.check_only("ffn")
    assert (machine.folder / "out/ffn.json").exists()
    assert machine.filed() == []


def test_the_launcher_beside_the_executables_comes_first(machine):
    machine.remove("build dir/generated/build_config.h")
    machine.fake("build dir/mpirun", "echo carried")
    assert machine.check_only("mpi")[0] == 0
    assert machine.log("mpi").endswith("carried\n")


@pytest.mark.parametrize("folder", ["cuda/compute-sanitizer", "conda/bin"])
def test_the_sanitizer_is_found(machine, folder):
    (machine.folder / "cuda/bin/compute-sanitizer").replace(machine.write(f"{folder}/compute-sanitizer", ""))
    assert machine.check_only("memcheck", CONDA_PREFIX=str(machine.folder / "conda"))[0] == 0


@pytest.mark.parametrize(
    ("gpus", "env", "shared"), [(1, {}, True), (2, {}, False), (2, {"CUDA_VISIBLE_DEVICES": "1"}, True)]
)
def test_two_ranks_share_a_gpu_only_if_they_must(machine, gpus, env, shared):
    machine.fake("path/nvidia-smi", "\n".join(f"echo GPU {index}: Fake" for index in range(gpus)))
    machine.check(**env)
    assert ("--share_gpus" in machine.log("smoke-2-ranks")) == shared
    assert ("interface=lo" in machine.log("smoke-2-ranks")) == shared


def test_it_goes_on_after_a_failure(machine):
    machine.fake("build dir/device_tests", "echo wrong element >&2; exit 1")
    status, rows = machine.check()
    assert (status, not_passed(rows)) == (1, {"tests": "FAILED", "tests-2-ranks": "FAILED"})
    assert "wrong element" in machine.log("tests")


@pytest.mark.parametrize("prelude", ["", "trap '' TERM;"])
def test_a_step_that_hangs_is_ended(machine, prelude):
    machine.fake("build dir/device_tests", f'{prelude} [ "$2" != --huge ] || sleep 50')
    status, rows = machine.check("--limit=1")
    assert (status, not_passed(rows)) == (1, {"tests": "timed out"})


def test_no_rank_outlives_its_step(machine):
    machine.fake("path/mpirun", f"{shutil.which('setsid')} sleep 50 & echo $! >rank; wait")
    assert machine.finish(machine.start("--steps=mpi", "--limit=2"), ["start", "mpi"])[1]["mpi"][0] == "timed out"
    status = Path("/proc", (machine.folder / "rank").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_a_killed_step_did_not_time_out(machine):
    machine.fake("build dir/device_tests", "kill -KILL $$")
    assert machine.check()[1]["tests"][0] == "FAILED"


def test_no_gpu_is_a_failure(machine):
    machine.fake("build dir/device_tests", "echo 'SKIPPED: no GPU (no driver)'; exit 77")
    status, rows = machine.check()
    assert (status, rows["tests"]) == (1, ("FAILED", "no GPU (no driver)"))
    assert rows["mpi"] == ("passed", "")
    assert {rows[step] for step in STEPS[2:] if step != "mpi"} == {("skipped", "no GPU")}


def test_missing_tools_are_skips(machine):
    for tool in ("cuda/bin/compute-sanitizer", "path/python3", "path/mpirun", "path/nvidia-smi"):
        machine.remove(tool)
    status, rows = machine.check()
    assert status == 0
    assert rows["memcheck"] == rows["racecheck"] == ("skipped", "compute-sanitizer was not found")
    assert rows["pytorch"] == ("skipped", "python3 has no PyTorch")
    assert rows["mpi"] == rows["tests-2-ranks"] == rows["smoke-2-ranks"] == ("skipped", "no MPI launcher was found")


def test_tools_that_do_not_apply_are_skips(machine):
    machine.fake("cuda/bin/compute-sanitizer", "echo '========= Error: Device not supported.'; exit 1")
    machine.write("site/torch/version.py", "cuda: Optional[str] = None\n")
    machine.write("build dir/generated/build_config.h", "#define LAYERBENCH_MPI 0\n")
    status, rows = machine.check()
    assert status == 0
    assert not_passed(rows) == dict.fromkeys(["pytorch", *SANITIZED, *ON_TWO_RANKS], "skipped")


def test_pytorch_never_gets_the_results_of_an_earlier_run(machine):
    machine.write("out/suite.json", "{}")
    machine.fake("build dir/bench", '[ "$2" != --suite=gpu-check ]')
    assert not_passed(machine.check()[1]) == {"suite": "FAILED", "pytorch": "skipped"}


def test_a_bench_that_does_not_start_ends_the_check(machine):
    machine.fake("build dir/bench", "exit 1")
    assert not_passed(machine.check()[1]) == {"start": "FAILED"} | dict.fromkeys(STEPS[1:], "skipped")


@pytest.mark.parametrize("home", ["cuda/lib64", "site/nvidia/nccl/lib"])
def test_a_library_is_found_or_named(machine, home):
    source = machine.write("main.cpp", "int main() {}\n")
    library = machine.folder / "libnccl.so.99"
    subprocess.run(["c++", "-shared", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
    subprocess.run(["c++", source, "-Wl,--no-as-needed", library, "-o", machine.folder / "build dir/bench"], check=True)
    status, rows = machine.check()
    assert (status, rows["start"][0], rows["tests"][0]) == (1, "FAILED", "skipped")
    assert "can't find libnccl.so.99" in rows["start"][1]

    library.replace(machine.write(f"{home}/{library.name}", ""))
    machine.fake("build dir/device_tests", "echo {} >out/suite.json")
    status, rows = machine.check()
    assert (status, not_passed(rows)) == (0, {})
    assert "libraries=." in machine.log("pytorch")

    shutil.rmtree(machine.folder / "site/torch")
    assert not_passed(machine.check()[1]) == {"pytorch": "skipped"}


def test_an_interruption_ends_the_step_and_prints_the_table(machine):
    machine.fake("build dir/device_tests", "echo >started; sleep 50")
    process = machine.start()
    while not (machine.folder / "started").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    status, rows = machine.finish(process)
    assert status == 1
    assert {rows[step] for step in STEPS[1:]} == {("skipped", "interrupted")}


@pytest.mark.parametrize(
    "flag",
    ["--fast", "--limit=0", "--limit=1s", "--total=0", "--steps=x", "--steps=,ffn", "--bin=path", "--out=path/mpirun"],
)
def test_bad_usage(machine, flag):
    assert machine.check(flag) == (2, {})


def test_a_bundle_gets_the_cudnn_of_pytorchs_wheels(machine):
    (machine.folder / "build dir/generated/build_config.h").unlink()
    machine.write("site/nvidia/cudnn/lib/libcudnn.so.9", "")
    machine.fake("path/ldconfig")
    machine.fake("build dir/device_tests", 'echo "libraries=$LD_LIBRARY_PATH."')
    assert machine.check_only("tests")[0] == 0
    assert "site/nvidia/cudnn/lib." in machine.log("tests")

    machine.fake("path/ldconfig", "echo 'libcudnn.so.9 (libc6,x86-64) => /usr/lib/libcudnn.so.9'")
    assert machine.check_only("tests")[0] == 0
    assert "libraries=." in machine.log("tests")
