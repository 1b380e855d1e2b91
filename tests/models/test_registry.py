"""Finding and downloading models, through huggingface_hub against a hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.startup.loading import load_pipeline
from streamtts.link.errors import StartupError
from streamtts.models import registry
from tests.models.higgs.tiny import write_checkpoint
from tests.models.test_adapters import write_adapter


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves its `folder` as any repository, at its `commit`, and lists the files that were `fetched`."""
    hub = SimpleNamespace(folder=tmp_path / "repository", fetched=[], commit="a" * 40, refusal=None, breaks_at=None)
    hub.folder.mkdir()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, name = self.path.split("/", 5)[4:]  # after /maker/model/resolve/
            file = hub.folder / name
            data = file.read_bytes() if file.is_file() else b""
            status, code = hub.refusal or ((200, None) if data else (404, "EntryNotFound"))
            if revision not in ("main", hub.commit, "c" * 40):
                status, code = 404, "RevisionNotFound"
            if self.command == "GET" and name == hub.breaks_at:
                status = 400
            self.send_response(status)
            self.send_header("X-Repo-Commit", hub.commit if revision == "main" else revision)
            self.send_header(*(("X-Error-Code", code) if code else ("ETag", hashlib.sha1(data).hexdigest())))
            self.send_header("Content-Length", str(len(data) * (status == 200)))
            self.end_headers()
            if self.command == "GET" and status == 200:
                hub.fetched.append(file)
                self.wfile.write(data)

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield hub
        server.shutdown()


@pytest.mark.parametrize("name", ["higgs", "fish", "voxcpm", "qwen3"])
def test_a_hub_id_downloads_just_what_is_needed_once_and_then_loads_offline(name, hub, monkeypatch):
    folder, fetched = hub.folder, hub.fetched
    needed = sorted(
        filter(Path.is_file, import_module(f"tests.models.{name}.tiny").write_checkpoint(folder).rglob("*"))
    )
    (folder / "overview.png").write_bytes(b"a picture")
    registry.find("maker/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    family = registry.build(registry.find("maker/model"))
    assert type(family).__name__.lower() == name
    assert sorted(fetched) == needed


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub):
    folder, fetched = hub.folder, hub.fetched
    (folder / "config.json").write_text('{"model_type": "bert"}')
    (folder / "model.safetensors").write_text("weights")
    with pytest.raises(StartupError, match="no model that streamtts serves"):
        registry.find("maker/model")
    assert fetched == [folder / "config.json"]


def test_random_weights_of_a_known_model_download_nothing(hub):
    assert registry.find("fishaudio/s2-pro", random_weights=True).folder is None
    assert hub.fetched == []


def test_a_missing_model_is_named(hub):
    with pytest.raises(StartupError, match="maker/absent is not a folder"):
        registry.find("maker/absent")


def test_the_bundled_model_is_found_in_any_case(hub):
    assert registry.find("NANO").name == "nano"


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, "GatedRepo"), "gated, so accept its terms"),
        ((401, None), "mistyped.*gated"),
        ((403, None), "mistyped"),
        ((404, "RepoNotFound"), "mistyped"),
    ],
)
def test_a_refusal_says_what_it_may_be_and_names_the_token(hub, refusal, words):
    hub.refusal = refusal
    with pytest.raises(StartupError, match=f"{words}.*HF_TOKEN"):
        registry.find("maker/model")


def test_a_revision_is_pinned_and_its_commit_is_in_the_start_up_line(hub):
    write_checkpoint(hub.folder)
    config = PipelineConfig(model="maker/model", revision="c" * 40, device="cpu", word_times="estimated")
    assert load_pipeline(config).placement.endswith(f", commit {'c' * 40}")
    with pytest.raises(StartupError, match="no such `revision`"):
        registry.find("maker/model", revision="v9")
    with pytest.raises(StartupError, match="on this machine"):
        registry.find("nano", revision="v9")


def test_a_broken_download_of_a_newer_commit_leaves_the_older_one_to_start_offline(hub, monkeypatch, caplog):
    write_checkpoint(hub.folder)
    registry.find("maker/model")
    hub.commit, hub.breaks_at = "b" * 40, "tokenizer.json"
    (hub.folder / "tokenizer.json").write_text("newer")
    with pytest.raises(StartupError, match="could not be downloaded"):
        registry.find("maker/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert registry.find("maker/model").commit == "a" * 40 and "is not all here" in caplog.text
    with pytest.raises(StartupError, match="could not be downloaded"):
        registry.find("maker/model", revision="b" * 40)


def test_an_adapter_comes_from_the_hub_and_a_wrong_one_is_refused_before_the_weights_are_fetched(hub, tmp_path):
    write_checkpoint(hub.folder)
    wrong = write_adapter(tmp_path / "wrong", {"layers.99.mlp.up_proj": (8, 8)})
    with pytest.raises(StartupError, match=r"body\.layers\.99"):
        registry.find_tuned(PipelineConfig(model="maker/model", adapter=str(wrong)))
    assert [file.name for file in hub.fetched] == ["config.json"]
    shape = registry.sketch(PipelineConfig(model="maker/model"))[1].weights().seen["body.layers.0.mlp.up_proj.weight"]
    write_adapter(hub.folder, {"layers.0.mlp.up_proj": shape})
    for keys in ({"adapter": "maker/adapter"}, {"revision": "c" * 40}):  # named, and beside the weights
        assert registry.find_tuned(PipelineConfig(model="maker/model", **keys)).adapter.low_rank
