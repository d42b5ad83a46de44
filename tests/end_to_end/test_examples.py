"""examples/, outside the checkout: from the tarball, the .deb and pip."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import BUILD, MPIEXEC, QUICK, execute
from test_install import CACHE, SOURCE, output_of, pack

ON_THE_CPU = "--backend=cpu", "--threads=1", *QUICK, "--benchmark_format=json"
NORM = "--case=RmsNorm/rows:3/cols:70/cache:warm"


@dataclass
class Installation:
    program: Path
    headers: Path
    cmake_prefix: Path
    python_path: Path
    examples: Path


def unpacked(prefix):
    folders = "bin/layerbench", "include", ".", "lib/python3/dist-packages", "share/doc/layerbench/examples"
    return Installation(*(prefix / folder for folder in folders))


def from_the_tarball(folder):
    output_of("tar", "-xf", pack("TGZ", folder / "packed"), "--strip-components=1", "-C", folder)
    return unpacked(folder)


def from_the_deb(folder):
    if not (shutil.which("dpkg-shlibdeps") and CACHE["fmt_DIR"].startswith("/usr/lib/")):
        pytest.skip("needs Debian's libraries")
    output_of("dpkg-deb", "--extract", pack("DEB", folder / "packed"), folder)
    return unpacked(folder / "usr")


def from_pip(folder):
    """Of the last commit. With the build's own options, ccache has nearly every object."""
    if not (SOURCE / ".git").exists() or os.environ.get("LAYERBENCH_NO_INSTALL"):
        pytest.skip("needs a git checkout, and leave to install the build's back end")
    output_of(sys.executable, "-m", "venv", folder)
    names = "LAYERBENCH_CUDA", "LAYERBENCH_WERROR", "CMAKE_CUDA_COMPILER", "CMAKE_CXX_COMPILER"
    options = [f"--config-settings=cmake.define.{name}={CACHE[name]}" for name in names if name in CACHE]
    output_of(folder / "bin/pip", "install", "--quiet", *options, f"git+file://{SOURCE}")
    headers = Path(output_of(folder / "bin/python", "-c", "import layerbench; print(layerbench.get_include())").strip())
    assert (headers.parent / "py.typed").exists()
    examples = shutil.copytree(SOURCE / "examples", folder / "examples")
    alone = folder / "alone"  # without the environment's other packages
    alone.mkdir()
    (alone / "layerbench").symlink_to(headers.parent)
    return Installation(folder / "bin/layerbench", headers, headers.parent, alone, examples)


@pytest.fixture(scope="module", params=[from_the_tarball, from_the_deb, from_pip])
def installed(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("installed"))


def verified(run):
    assert run.status == 0, run.out + run.err
    return [row.get("verified") for row in run.rows]


def test_the_c_plug_in(installed, tmp_path):
    strictly = "-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"
    source, plugin = installed.examples / "rms_norm.c", tmp_path / "mine.so"
    output_of("cc", *strictly, "-O3", "-shared", "-fPIC", f"-I{installed.headers}", source, "-o", plugin, "-lm")
    run = execute([installed.program, f"--plugin={plugin}", NORM + "/dtype:fp32,bf16", *ON_THE_CPU])
    assert verified(run) == [1, 1, 1, None]


def test_the_cuda_plug_in_builds_and_runs_on_the_emulator(installed, emulated, tmp_path):
    source, nvcc = installed.examples / "swiglu.cu", Path(CACHE["CMAKE_CUDA_COMPILER"])
    case = "--case=SwiGlu/rows:3/cols:300/dtype:bf16/cache:warm"
    output_of(nvcc, "-shared", "-Xcompiler=-fPIC", f"-I{installed.headers}", source, "-o", tmp_path / "real.so")
    run = execute([installed.program, f"--plugin={tmp_path}/real.so", case, *ON_THE_CPU])
    assert run.rows[1]["skip_message"] == "plain_cuda is not for the cpu back end"

    as_host_code = "-xc++", "-std=c++20", "-include", SOURCE / "tests/emulator/shim.h", f"-I{SOURCE}"
    headers = f"-I{installed.headers}", f"-I{nvcc.parents[1]}/include", f"-I{nvcc.parents[1]}/include/cccl"
    output_of("c++", *as_host_code, *headers, "-shared", "-fPIC", source, "-o", tmp_path / "emulated.so")
    assert verified(emulated.json(f"--plugin={tmp_path}/emulated.so", case + "/launch:stream,graph")) == [1] * 4


def test_the_pytorch_function_and_the_triton_kernel(installed, torch_python):
    env = {"PYTHONPATH": str(installed.python_path), "TRITON_INTERPRET": "1"}
    gelu = "--case=BiasGelu/rows:3/cols:70/dtype:bf16/cache:warm"
    run = execute([torch_python, "-B", installed.examples / "with_pytorch.py", NORM, gelu, *ON_THE_CPU], env)
    assert verified(run) == [1] * 4
    wide = "--case=RmsNorm/rows:2/cols:5000/dtype:fp32,fp16/cache:warm"  # one buffer set, for the interpreter is slow
    assert (
        verified(execute([torch_python, "-B", installed.examples / "with_triton.py", wide, *ON_THE_CPU], env))
        == [1] * 4
    )


def built(installed, source, folder):
    output_of(CACHE["CMAKE_COMMAND"], "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={installed.cmake_prefix}")
    output_of(CACHE["CMAKE_COMMAND"], "--build", folder)
    return folder / "axpy"


def test_the_project_with_a_family(installed, tmp_path):
    axpy = built(installed, installed.examples / "family", tmp_path)
    assert (
        execute([axpy, "--benchmark_list_tests", "--backend=cpu"]).out.split()[0]
        == "Axpy/count:1024/dtype:fp32/manual_time"
    )
    run = execute([MPIEXEC, "-n", "2", axpy, "--case=Axpy/count:1000/dtype:fp32,bf16/cache:warm", *ON_THE_CPU])
    assert verified(run) == [1, None]
    assert (run.rows[0]["flop_count"], run.rows[0]["bytes_moved"], run.context["ranks"]) == (2000, 12000, 2)


@pytest.mark.parametrize(
    ("before", "after", "status", "cause"),
    [
        ("3 * xs[i]", "3.001F * xs[i]", 1, "wrong result: z[0, 0]"),
        ('{"Axpy",', '{"gemm",', 2, "the family 'gemm' exists already"),
        (
            "}  // namespace",
            "void old(benchmark::State&) {}\nBENCHMARK(old);\n}",
            2,
            "1 plain BENCHMARK() can't be checked or reported, starting with 'old'",
        ),
    ],
)
def test_a_mistake_in_a_family_is_named(tmp_path, before, after, status, cause):
    source = (
        "#include <benchmark/benchmark.h>\n" * ("BENCHMARK" in after)
        + (SOURCE / "examples/family/axpy.cpp").read_text()
    )
    library = BUILD / "python/layerbench"
    link = f"-L{library}", f"-Wl,-rpath,{library}", "-llayerbench", "-lbenchmark"
    command = ["c++", "-std=c++17", "-xc++", f"-I{SOURCE}/include", "-", *link, "-o", tmp_path / "axpy"]
    subprocess.run(command, input=source.replace(before, after), text=True, check=True)
    run = execute([tmp_path / "axpy", "--backend=cpu", "--case=Axpy/count:9/cache:warm", *QUICK])
    assert run.status == status
    assert cause in run.out + run.err
