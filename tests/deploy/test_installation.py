"""Installs as a user would, far from the checkout. These tests need the package index."""

import shutil
import sys

import pytest

from support.chart import ROOT, build_wheel, run, tool, uv


@pytest.fixture
def wheel(tmp_path):
    return build_wheel(tmp_path / "dist")


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree, without what git ignores."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    repository = tmp_path / "repository"
    listing = run(
        tool("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *command, cwd=repository)
    return f"git+file://{repository}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_once_installed(source, request, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(uv(), "pip", "install", "-p", venv, request.getfixturevalue(source), cwd=tmp_path)
    output = run(venv / "bin/sublet", "demo", "--simulate", cwd=tmp_path).stdout
    assert "on the GPU again, unchanged" in output
