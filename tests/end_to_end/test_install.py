"""What `cmake --install`, CPack and `git archive` give."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from conftest import BUILD, QUICK, execute
from histories import write_history

SOURCE = Path(__file__).resolve().parents[2]
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
MANUAL = {"README.md"} | {
    str(page.relative_to(SOURCE)) for name in ("docs", "examples") for page in (SOURCE / name).rglob("*.*")
}
PROGRAMS = {
    f"{folder}/layerbench{end}" for folder in ("bin", "share/bash-completion/completions") for end in ("", "-report")
}
LIBRARY = {"lib/liblayerbench.so", *(f"include/layerbench/{name}.h" for name in ("plugin", "family", "dlpack"))}
LIBRARY |= {f"lib/cmake/layerbench/layerbench-config{end}.cmake" for end in ("", "-version")}
PACKAGE = {f"lib/python3/dist-packages/layerbench/{file.name}" for file in (SOURCE / "python/layerbench").glob("*.*")}
FILES = PROGRAMS | LIBRARY | PACKAGE | {f"share/doc/layerbench/{page}" for page in MANUAL}


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}


def pack(generator, folder):
    output_of(CACHE["CMAKE_CPACK_COMMAND"], "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (package,) = folder.glob("layerbench*")
    return package


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as an unpacked archive is."""
    folder = tmp_path_factory.mktemp("install")
    output_of(CACHE["CMAKE_COMMAND"], "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "my programs")


@pytest.fixture
def installed(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, *flags: execute([prefix / "bin" / name, *flags])


def test_only_the_programs_the_library_and_the_manual_are_installed(prefix):
    assert files_in(prefix) == FILES


@pytest.mark.parametrize("name", ["layerbench", "layerbench-report"])
def test_libraries_are_never_sought_in_the_build_or_the_current_folder(prefix, name):
    for path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", output_of("readelf", "--dynamic", prefix / "bin" / name)):
        for folder in map(Path, path.split(":")):
            assert folder.is_absolute()
            assert not folder.is_relative_to(BUILD.resolve())


def test_suites_and_models_are_inside(installed):
    assert "Gemm/" in installed("layerbench", "--suite=smoke", "--describe").out
    assert "Layer/model:llama3-70b/" in installed("layerbench", "--model=llama3-70b", "--describe").out


def test_one_measures_and_the_other_judges(installed):
    assert installed("layerbench", *QUICK, "--backend=cpu", "--case=Spin/us:1", "--benchmark_out=a.json").status == 0
    assert installed("layerbench-report", "check", "a.json", "--require=Spin verified==1").status == 0


def test_the_dashboard_is_inside(installed, tmp_path):
    run = installed("layerbench-report", "dashboard", write_history(tmp_path / "runs", {"A": [1]}), "-o", "page.html")
    if "this build has no Chart.js" in run.err:
        pytest.skip("built without Chart.js")
    assert (SOURCE / "report/dashboard/page/main.js").read_text() in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("layerbench --help", "layerbench [OPTIONS]"),
        ("layerbench --wrong", "layerbench: unknown flag"),
        ("layerbench --backend=cpu --case=AllReduce/size:1K", "mpirun -n 2 layerbench "),
        ("layerbench-report --help", "layerbench-report COMMAND"),
        ("layerbench-report wrong", "layerbench-report: unknown command"),
        *(
            (f"layerbench-report {command} --help", f"layerbench-report {command} ")
            for command in ("compare", "ab", "check", "history", "dashboard", "export")
        ),
    ],
)
def test_they_go_by_their_installed_names(installed, command, words):
    run = installed(*command.split())
    assert words in run.out + run.err
    assert not re.search(r"\bbench\b", run.out + run.err)


def test_the_archive_holds_the_same(tmp_path):
    with tarfile.open(pack("TGZ", tmp_path)) as archive:
        assert {member.name.split("/", 1)[1] for member in archive if member.isfile()} == FILES


@pytest.mark.skipif(
    not (shutil.which("dpkg-shlibdeps") and CACHE["fmt_DIR"].startswith("/usr/lib/")), reason="needs Debian's libraries"
)
def test_the_debian_package_names_what_it_needs(tmp_path):
    package = pack("DEB", tmp_path)
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_in(tmp_path / "root") == {f"usr/{file}" for file in FILES}
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    for needed in "libbenchmark", "libdnnl", "libhwy", "libfmt", "zlib1g", "(openmpi-bin|mpich)":
        assert re.search(rf"(^|, ){needed}", depends)


@pytest.mark.skipif(not (SOURCE / ".git").exists(), reason="needs a git checkout")
def test_a_source_archive_knows_its_revision(tmp_path):
    git = "git", "-C", SOURCE
    output_of(*git, "archive", "-o", tmp_path / "source.tar", "HEAD", "cmake")
    output_of("tar", "-xf", tmp_path / "source.tar", "-C", tmp_path)
    commit, date = output_of(*git, "log", "-1", "--no-show-signature", "--format=%H %cI").split()

    def version_from(source):
        places = f"-DSOURCE_DIR={tmp_path}", f"-DOUTPUT={tmp_path}/version.cpp"
        output_of(CACHE["CMAKE_COMMAND"], *places, "-P", source / "cmake/WriteVersion.cmake")
        return re.findall(r'kRevision\w* = "(.*)"', (tmp_path / "version.cpp").read_text())

    assert version_from(tmp_path) == [commit[:12], date]
    assert version_from(SOURCE) == ["unknown", ""]  # as in a plain copy
