"""A commit's title, on its way from Git into a result."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2]
TITLE = 'Say "hi"; <b>&amp;</b> ]] ]=] \\n ${VERSION} @date@ ??/ größer 速い \\'


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout.strip()


def built_title(source):
    output = source / "version.cpp"
    output_of("cmake", f"-DSOURCE_DIR={source}", f"-DOUTPUT={output}", "-P", source / "cmake/WriteVersion.cmake")
    (literal,) = re.findall(r'kCommitTitle = "((?:\\x[0-9a-f]{2})*)";', output.read_text())
    return bytes.fromhex(literal.replace("\\x", "")).decode()


@pytest.mark.skipif(not (SOURCE / ".git").exists(), reason="needs a git checkout")
def test_a_clone_and_an_archive_know_any_title(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(SOURCE / "cmake", clone / "cmake")
    shutil.copy(SOURCE / ".gitattributes", clone)
    assert built_title(clone) == ""  # a plain copy

    git = "git", "-C", clone, "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"
    output_of(*git, "init")
    output_of(*git, "add", "cmake", ".gitattributes")
    output_of(*git, "commit", "-m", TITLE, "-m", "The body.")
    output_of(*git, "archive", "-o", tmp_path / "source.tar", "HEAD")
    output_of("tar", "-xf", tmp_path / "source.tar", "-C", tmp_path)
    assert built_title(clone) == built_title(tmp_path) == TITLE


@pytest.mark.skipif(not (SOURCE / ".git").exists(), reason="needs a git checkout")
def test_a_result_has_the_title_unless_it_is_labelled_as_another_revision(bench):
    def context(*flags):
        return bench.json("--case=Spin/us:1", *flags).context

    own = context()
    log = "git", "-C", SOURCE, "log", "-1", "--no-show-signature", "--format=%H %s", own["revision"][:12]
    commit, title = output_of(*log).split(" ", 1)
    assert own["revision_title"] == context(f"--revision={commit}")["revision_title"] == title
    assert context("--revision=cublas-13")["revision_title"] == ""
