"""Runs the built executables as a user would. CTest sets LAYERBENCH_BUILD, MPIEXEC and MPI's environment."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BUILD = Path(os.environ["LAYERBENCH_BUILD"])
MPIEXEC = os.environ["MPIEXEC"]
QUICK = ("--benchmark_min_time=3x", "--no_roofline")


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), "duplicate keys"
        return dict(pairs)

    return json.loads(text, parse_constant=refuse, object_pairs_hook=unique)


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def context(self):
        return strict_json(self.out)["context"]

    @property
    def rows(self):
        return strict_json(self.out)["benchmarks"]


def execute(command, env=None):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | (env or {}))
    return Run(done.returncode, done.stdout, done.stderr)


def beside_a_busy_loop(command, cpus=1):
    confined = "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cpus]))
    with subprocess.Popen([*confined, "sh", "-c", "while :; do :; done"]) as rival:
        try:
            return execute([*confined, *command])
        finally:
            rival.kill()


@dataclass
class Executable:
    name: str
    flags: tuple = ()

    def command(self, *flags, ranks=None):
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
        return [*launcher, str(BUILD / self.name), *self.flags, *flags]

    def __call__(self, *flags, ranks=None, env=None):
        return execute(self.command(*flags, ranks=ranks), env)

    def json(self, *flags, **settings):
        return self(*QUICK, "--benchmark_format=json", *flags, **settings)


@pytest.fixture
def bench():
    return Executable("bench", ("--backend=cpu",))


@pytest.fixture
def planted():
    return Executable("bench-planted", ("--backend=cpu",))


@pytest.fixture
def emulated():
    if not (BUILD / "bench-emulated").exists():
        pytest.skip("built without CUDA")
    return Executable("bench-emulated", ("--backend=cuda",))


@pytest.fixture
def torch_python():
    if not os.environ.get("LAYERBENCH_TORCH_PYTHON"):
        pytest.skip("LAYERBENCH_TORCH_PYTHON names no Python with PyTorch")
    return os.environ["LAYERBENCH_TORCH_PYTHON"]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="job.log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save
