"""Finding and downloading models, through huggingface_hub against a hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest
from huggingface_hub import constants

from streamtts.link.errors import StartupError
from streamtts.models import registry


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder as any repository, and lists the files that were downloaded."""
    folder, fetched = tmp_path / "repository", []
    folder.mkdir()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.split("/", 5)[5]  # after /maker/model/resolve/revision/
            data = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header(*(("ETag", hashlib.sha1(data).hexdigest()) if data else ("X-Error-Code", "EntryNotFound")))
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET" and data:
                fetched.append(file)
                self.wfile.write(data)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield folder, fetched
        server.shutdown()


@pytest.mark.parametrize("name", ["higgs", "fish", "voxcpm", "qwen3"])
def test_a_hub_id_downloads_just_what_is_needed_once_and_then_loads_offline(name, hub, monkeypatch):
    folder, fetched = hub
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
    folder, fetched = hub
    (folder / "config.json").write_text('{"model_type": "bert"}')
    (folder / "model.safetensors").write_text("weights")
    with pytest.raises(StartupError, match="no model that streamtts serves"):
        registry.find("maker/model")
    assert fetched == [folder / "config.json"]


def test_random_weights_of_a_known_model_download_nothing(hub):
    assert registry.find("fishaudio/s2-pro", random_weights=True).folder is None
    assert hub[1] == []


def test_a_missing_model_is_named(hub):
    with pytest.raises(StartupError, match="maker/absent is not nano or a folder"):
        registry.find("maker/absent")


def test_the_bundled_model_is_found_in_any_case(hub):
    assert registry.find("NANO").name == "nano"
