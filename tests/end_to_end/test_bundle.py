"""scripts/bundle, on the executables of this build."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, QUICK, execute

ROOT = Path(__file__).parents[2]
HAS_CUDNN = (BUILD / "kernels/cudnn/libcudnn_sdpa.a").exists()
FROM_THE_TARGET = r"ld-linux.*|lib(c|m|dl|rt|pthread|nss_\w+|stdc\+\+|gcc_s|cudart|cublasLt|nccl)\.so.*"
# As in a container image that has an MPI of its own.
ANOTHER_MPI = {"OPAL_PREFIX": "/opt/other", "OMPI_MCA_pml": "ucx", "OMPI_MCA_btl": "openib"}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    has_system_mpi = re.search(r"=> (/usr)?/lib/\S*libopen-rte", execute(["ldd", BUILD / "bench"]).out)
    if not all(map(shutil.which, ["dpkg-query", "patchelf", "orterun"])) or not has_system_mpi:
        pytest.skip("needs patchelf, and the libraries and the Open MPI 4 of Debian or Ubuntu")
    folder = tmp_path_factory.mktemp("bundle") / "any folder, 12:00"
    folder.mkdir()
    made = execute([ROOT / "scripts/bundle", f"--bin={BUILD}", folder / "bundle.tar.gz"])
    assert made.status == 0, made.err
    subprocess.run(["tar", "-xzf", "bundle.tar.gz"], cwd=folder, check=True)
    return folder / "layerbench-bundle"


def environment():
    """NVIDIA's libraries are left behind, so say where this build has them."""
    folders = re.findall(r"=> (/.*)/lib(?:cudart|cublasLt|nccl)\.so", execute(["ldd", BUILD / "bench"]).out)
    return ANOTHER_MPI | {"LD_LIBRARY_PATH": ":".join(folders)}


def test_two_ranks_talk_through_the_carried_mpi_alone(bundle, tmp_path):
    # Through the launcher, so that the loader's report covers it and the ranks, and not the script's tools.
    launcher = tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\nLD_DEBUG=libs LD_DEBUG_OUTPUT={tmp_path}/ld exec "{bundle}/bin/mpirun" "$@"\n')
    launcher.chmod(0o755)
    command = [bundle / "scripts/gpu-check", "--steps=mpi", f"--out={tmp_path}"]
    run = execute(command, environment() | {"MPIEXEC": str(launcher)})
    log = (tmp_path / "mpi.log").read_text()
    assert run.status == 0, log
    assert re.search(r"^AllReduce/.*/ranks:2/.* us ", log, re.MULTILINE)

    reports = "".join(report.read_text() for report in tmp_path.glob("ld.*"))
    reports = re.sub(r"/proc/self/fd/\d+", str(bundle), reports)  # its name without a colon
    loaded = {Path(path).resolve() for path in re.findall(r"calling init: (.+)", reports)}
    assert bundle / "lib/openmpi/mca_btl_vader.so" in loaded
    foreign = {path for path in loaded if bundle not in path.parents and not re.fullmatch(FROM_THE_TARGET, path.name)}
    assert foreign == set()


def test_one_rank_needs_no_launcher(bundle, tmp_path):
    flags = "--backend=cpu", "--case=Copy/rows:4/cols:4/cache:warm", *QUICK, f"--benchmark_out={tmp_path}/run.json"
    run = execute([bundle / "bin/bench", *flags], environment() | {"PATH": "", "SLURM_NODELIST": "node1"})
    assert run.status == 0, run.err
    assert execute([bundle / "bin/bench-report", "history", tmp_path / "run.json"]).status == 0


def test_it_compares_with_pytorch_on_its_own(bundle, torch_python, tmp_path):
    flags = "--backend=cpu", "--case=Copy/rows:4/cols:4/cache:warm", *QUICK, f"--benchmark_out={tmp_path}/run.json"
    execute([bundle / "bin/bench", *flags], environment())
    libraries = re.findall(r"=> (/.*/lib(?:cudart|cublasLt|nccl)\.so\S*)", execute(["ldd", BUILD / "bench"]).out)
    env = ANOTHER_MPI | {"LAYERBENCH_BUILD": str(bundle / "bin"), "LAYERBENCH_LIBRARIES": ":".join(libraries)}
    run = execute(
        [torch_python, "-B", bundle / "scripts/peers/pytorch.py", tmp_path / "run.json", "--min_time=0.01"], env
    )
    assert run.status == 0, run.err
    assert re.search(r"^Copy/\S+( +[\d.]+){3}$", run.out, re.MULTILINE)


def test_it_has_the_licences_and_none_of_nvidias_files(bundle):
    licences = {path.name for path in (bundle / "licences").iterdir()}
    for package in ("openmpi-bin", "libopenmpi", "libpmix", "libhwloc", "libevent", "libdnnl", "libbenchmark"):
        assert any(name.startswith(package) for name in licences), package
    assert (bundle / "licences/cudnn-frontend/LICENSE.txt").exists() == HAS_CUDNN
    assert ("libcudnn.so.9" in (bundle / "REQUIREMENTS").read_text()) == HAS_CUDNN
    assert [path for path in bundle.rglob("lib*") if re.match("lib(cu|nccl|nv)", path.name)] == []


@pytest.mark.parametrize("flags", [["--fast"], ["a.tar.gz", "b.tar.gz"], ["/no/such/folder/a.tar.gz"]])
def test_bad_usage(flags):
    assert execute([ROOT / "scripts/bundle", *flags]).status == 2
