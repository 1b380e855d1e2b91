import json

import pytest

from streamtts.bench import step
from streamtts.cli import main
from streamtts.models.nano.family import FOLDER as NANO


@pytest.mark.parametrize("shared", [0, 16])
def test_the_step_timers_floor_counts_each_weight_and_cached_position_once(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(step, "REPEATS", 5)
    monkeypatch.setattr(step, "_bandwidth", lambda graphs: 1e3)  # so that a floor's milliseconds are its bytes
    file = tmp_path / "steps.json"
    flags = ["--device=cpu", "--set=kernels=false", "--batch=1,3", "--context=20", f"--shared={shared}"]
    main(["bench", "step", *flags, f"--json={file}"])

    shape = json.loads((NANO / "config.json").read_text())["text_config"]
    width, layers = shape["hidden_size"], shape["num_hidden_layers"]
    q, kv = (shape[heads] * shape["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    weights = layers * width * (2 * q + 2 * kv + 3 * shape["intermediate_size"]) + 8 * 1026 * width
    rows = json.loads(file.read_text())["steps"]
    assert [row["floor_ms"] for row in rows] == pytest.approx(
        [4 * (weights + (shared + n * (20 - shared)) * layers * 2 * kv) for n in (1, 3)]
    )
    assert f"{rows[1]['plain_ms']:.2f}" in capsys.readouterr().out.splitlines()[-1]
