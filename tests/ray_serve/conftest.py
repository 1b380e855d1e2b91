"""A real local Ray, running the shipped config through `serve run`."""

import copy
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from tests.models.higgs.tiny import write_checkpoint
from tests.serving import PATIENCE_S

CONFIG = Path(__file__).parents[2] / "configs" / "ray-serve.yaml"
AUTOSCALING = {"min_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 3, "upscale_delay_s": 0}
QUICK_METRICS = {"look_back_period_s": 2, "metrics_interval_s": 0.5}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two replicas of nano at /. At /cloning, a tiny Higgs that autoscales. Yields the folder of Ray's logs."""
    ray = pytest.importorskip("ray", reason="make test-ray installs it")
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.skip("Ray probes outside addresses, so it runs only under tools/loopback_only.sh")

    folder, config = tmp_path_factory.mktemp("ray"), yaml.safe_load(CONFIG.read_text())
    (nano,) = config["applications"]
    nano["args"] |= {"voice_dir": str(folder / "voices"), "warmups": []}
    cloning = copy.deepcopy(nano) | {"name": "cloning", "route_prefix": "/cloning"}
    cloning["args"]["model"] = str(write_checkpoint(folder / "higgs"))
    del cloning["deployments"][0]["num_replicas"]
    cloning["deployments"][0]["autoscaling_config"] = AUTOSCALING | QUICK_METRICS
    config["applications"].append(cloning)
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))

    # The session's folder needs a short path, as Unix sockets go in it.
    with tempfile.TemporaryDirectory() as session, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        for check in ("READY", "HEALTH"):  # a busy machine must not fail them
            patch.setenv(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", str(PATIENCE_S))
        patch.setenv("STREAMTTS_API_KEY", "open-sesame")  # for the replicas, and for the SDK
        context = ray.init("local", num_cpus=5, include_dashboard=False, object_store_memory=1 << 27, _temp_dir=session)
        try:
            command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", folder / "serve.yaml"]
            subprocess.run([*command, "--address", context.address_info["gcs_address"]], check=True)
            yield Path(session, "session_latest", "logs")
        finally:
            ray.shutdown()
