"""Lints the files in deploy/, and runs their commands with no container: `make test-deploy`.

A temporary folder stands in for the image's root, and a new virtual environment for its Python. What needs root or a
container engine is only linted: the base image, apt, the user and tini.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import yaml

pytest.importorskip("kubernetes_validate", reason="run by make test-deploy")

ROOT = Path(__file__).parents[2]
DOCKERFILE = re.findall(r"(?m)^([A-Z]+) (.*)", (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", ""))
LAST = dict(DOCKERFILE)
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
POD = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
VOLUMES = json.loads(LAST["VOLUME"])


class Image:
    def __init__(self, root):
        self.root, self.env = root, os.environ | {"PATH": f"{root}/venv/bin:{os.environ['PATH']}"}
        self.env.pop("PYTHONPATH", None)
        # Only the modules that are imported get compiled, which saves a minute.
        self.env |= {"PIP_COMPILE": "false", "PYTHONPYCACHEPREFIX": f"{root}-bytecode"}
        # Bound but not listening, it keeps the port from everyone but a server that asks for it by number.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.port = self._holder.getsockname()[1]

    def moved(self, text):
        """With the image's folders under `root`, and its address a free one on loopback."""
        text = text.replace(LAST["EXPOSE"], str(self.port)).replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"(?<![\w.])/(src|models|voices)\b", lambda folder: f"{self.root}{folder[0]}", text)

    def build(self):
        subprocess.run([sys.executable, "-m", "venv", self.root / "venv"], check=True)
        # As the compose file's `gpu` builds it, so that PyTorch comes from pip's own index.
        arguments, settings = COMPOSE["gpu"]["build"]["args"], {}
        for instruction, text in DOCKERFILE:
            words = self.moved(text).split()
            if instruction in ("ARG", "ENV"):
                settings |= dict(word.replace("$PATH", self.env["PATH"]).split("=", 1) for word in words)
            elif instruction == "COPY":
                (self.root / "src").mkdir(exist_ok=True)
                subprocess.run(["cp", "-R", *words], cwd=ROOT, check=True)
            elif instruction == "RUN" and words[0] == "pip":
                subprocess.run(self.moved(text), shell=True, check=True, env=self.env | settings | arguments)
        self.env |= settings | {"STREAMTTS_API_KEY": "test-key"}
        for volume in VOLUMES:
            Path(self.moved(volume)).mkdir()

    def start(self, arguments):
        entrypoint = [self.moved(word) for word in json.loads(LAST["ENTRYPOINT"])]
        assert entrypoint[:2] == ["tini", "--"]
        return subprocess.Popen([*entrypoint[2:], *arguments], env=self.env, cwd=self.root)

    def is_healthy(self):
        command = json.loads(self.moved(LAST["HEALTHCHECK"].partition("CMD")[2]))
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0

    def files(self):
        """Those outside the volumes."""
        return {path for path in self.root.rglob("*") if f"/{path.relative_to(self.root).parts[0]}" not in VOLUMES}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    image.build()
    return image


@pytest.mark.parametrize(
    "command",
    [
        "hadolint deploy/Dockerfile",
        "check-jsonschema --builtin-schema vendor.compose-spec deploy/compose.yaml",
        "kubernetes-validate --strict deploy/kubernetes.yaml",
    ],
)
def test_a_linter_finds_nothing(command):
    program, *arguments = command.split()
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=ROOT, check=True)


def test_every_query_parses_and_names_only_metrics_and_labels_that_the_server_gives(image):
    from promql_parser import parse

    program = """
from streamtts.config import Config
from streamtts.link.messages import Report, Scrape
from streamtts.link.speech import Stats
from streamtts.parent.admission import Admission
from streamtts.parent.metrics import Metrics
from types import SimpleNamespace as Fake
metrics = Metrics(Admission(Config(), 1), {0: Fake(index=0, stats=Stats(), line=Fake(is_serving=True))})
metrics.record(Report(protocol="native", outcome="stop", key_name="a"))
metrics.record_steps(0, [1])
metrics.add_process("front-0", 1)
print(metrics.scrape(Scrape("")).body.decode())"""
    served = subprocess.check_output(["python", "-c", program], env=image.env, cwd=image.root, text=True)
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    queries += [
        rule["expr"] for rule in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"][0]["rules"]
    ]
    queries.append(
        yaml.safe_load((ROOT / "deploy/autoscaling.yaml").read_text())["spec"]["triggers"][0]["metadata"]["query"]
    )
    for query in queries:
        parse(query)
        series = [re.search(rf"(?m)^{name}[{{ ].*", served) for name in re.findall(r"streamtts_\w+", query)]
        assert series and all(series), query
        labels = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) | set(
            re.findall(r"{(\w+)=", query)
        )
        assert all(f'{label}="' in series[0][0] for label in labels - {"instance", "job"}), query


def test_the_three_files_agree_on_the_user_the_port_and_the_volumes():
    assert int(LAST["USER"]) == POD["securityContext"]["fsGroup"] != 0
    assert CONTAINER["ports"][0]["containerPort"] == int(LAST["EXPOSE"])
    assert [mount["mountPath"] for mount in CONTAINER["volumeMounts"]] == [*VOLUMES, "/tmp"]
    for service in COMPOSE.values():
        assert service["ports"] == [f"127.0.0.1:8000:{LAST['EXPOSE']}"]
        assert [volume.partition(":")[2] for volume in service["volumes"]] == VOLUMES


def test_the_grace_periods_outlast_the_default_drain(image):
    program = "from streamtts.config import Config; print(Config().timeouts.drain_s)"
    drain_s = float(subprocess.check_output(["python", "-c", program], env=image.env, cwd=image.root))
    assert POD["terminationGracePeriodSeconds"] > CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"] + drain_s
    assert all(int(service["stop_grace_period"].removesuffix("s")) > drain_s for service in COMPOSE.values())


@pytest.mark.parametrize(
    "arguments",
    [
        COMPOSE["cpu"]["command"],
        # Later flags win. A GPU's server has fronts.
        [*COMPOSE["gpu"]["command"], *CONTAINER["args"], "--model", "nano", "--device", "cpu", "--set", "fronts=1"],
    ],
    ids=["cpu", "gpu"],
)
def test_it_passes_its_probes_speaks_and_drains_and_writes_only_to_its_volumes(image, arguments):
    files = image.files()
    assert not image.is_healthy()
    with (
        # Bound to 0.0.0.0 it would answer to any name.
        image.start([*arguments, "--set", "allowed_hosts=[streamtts]"]) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{image.port}", timeout=None, trust_env=False) as http,
    ):
        try:
            while not image.is_healthy():
                assert server.poll() is None
                time.sleep(1)
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert http.get(CONTAINER[probe]["httpGet"]["path"]).status_code == 200
            speech = {"model": "tts-1", "voice": "alloy", "input": "This is said while the server drains. " * 3}
            assert http.post("/v1/audio/speech", json=speech).status_code == 401
            neighbour = {"Host": "streamtts:8000", "Authorization": "Bearer test-key"}
            with http.stream("POST", "/v1/audio/speech", json=speech, headers=neighbour) as reply:
                assert reply.status_code == 200
                server.terminate()
                assert len(reply.read()) > 20_000
            assert server.wait() == 0
        finally:
            server.kill()
    assert image.files() == files
