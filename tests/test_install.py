"""The packages as users get them: installed outside the checkout, with this environment's dependencies."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import wave
from pathlib import Path

import httpx
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
DEPENDENCIES = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
# Python raises these audit events before any name look-up or outgoing connection.
OFFLINE = """
import runpy, sys
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("went online:", event, file=sys.stderr)
        raise OSError("offline")
sys.addaudithook(refuse)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def outside(target):
    """Options for `python -S`, which reads no .pth file and so cannot find an editable install of the checkout."""
    path = os.pathsep.join([str(target), *DEPENDENCIES])
    return {"cwd": target.parent, "env": os.environ | {"PYTHONPATH": path, "HOME": str(target.parent)}}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A fresh git repository of the working tree, less what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.split("\0")
    for name in names:
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy the working tree"]):
        run(*git, *step)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)  # by way of the sdist
        [source] = folder.glob("*.whl")
    run(*PIP_INSTALL, "--target", folder / "site", source)
    return folder / "site"


def test_say_works_offline(installed):
    say = [installed / "bin" / "streamtts", "say", "Hello there.", "-o", "out.wav"]
    assert "went online" not in run(sys.executable, "-S", "-c", OFFLINE, *say, **outside(installed)).stderr
    with wave.open(str(installed.parent / "out.wav")) as file:
        assert 0.4 < file.getnframes() / file.getframerate() < 3


def test_the_server_serves_the_page_and_all_its_files(installed):
    serve = [sys.executable, "-S", installed / "bin" / "streamtts", "serve", "--port=0", "--set", "warmups=[]"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True, **outside(installed)) as server:
        try:
            url = next(ready[1] for line in server.stderr if (ready := re.search(r" is ready on (\S+),", line)))
            with httpx.Client(base_url=url, timeout=None, trust_env=False) as http:
                assert http.get("/").text == (ROOT / "clients/web/index.html").read_text()
                for file in (ROOT / "clients/web").iterdir():
                    assert http.get(f"/web/{file.name}").content == file.read_bytes()
        finally:
            server.terminate()


def test_the_sdk_installs_alone_and_needs_only_websockets_and_msgspec(repository, tmp_path):
    target = tmp_path / "site"
    run(*PIP_INSTALL, "--target", target, f"git+{repository.as_uri()}#subdirectory=clients/python")
    assert (target / "streamtts_client" / "py.typed").exists()
    [metadata] = target.glob("*.dist-info/METADATA")
    required = re.findall(r"Requires-Dist: (\w+)", metadata.read_text())
    assert required == ["msgspec", "websockets"]
    for name in required:
        (target / name).symlink_to(Path(__import__(name).__file__).parent)
    run(sys.executable, "-S", "-E", "-c", "from streamtts_client import *", cwd=target)
