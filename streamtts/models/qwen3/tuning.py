"""The speaker that a fine-tune of Qwen3-TTS brings: a row of the first codebook's table, and a name for it."""

import json

from streamtts.link.errors import StartupError
from streamtts.models.adapter import Adapter
from streamtts.models.qwen3.config import Config

SPEAKER_FILE, TABLE = "speaker_embedding.safetensors", "talker.model.codec_embedding.weight"
# Where the makers' recipe puts it.
SPEAKER_ROW = 3000


def adapt(adapter: Adapter, config: Config) -> Config:
    adapter.rename(r"^(?=model\.|code_predictor\.|codec_head\.|text_projection\.)", "talker.")
    rows = {_row(key): vector.flatten() for key, vector in adapter.read(SPEAKER_FILE).items()}
    file, talker = adapter.folder / "config.json", config["talker_config"]
    listed = json.loads(file.read_bytes()).get("talker_config", {}).get("spk_id") if file.is_file() else None
    ids = (talker.get("spk_id") or {}) | (listed or {})
    if not rows:
        if lacking := ids.keys() - (talker.get("spk_id") or {}).keys():
            raise StartupError(f"it names the speaker {lacking.pop()}, but has no {SPEAKER_FILE}")
        return config
    adapter.rows[TABLE] = rows
    names = {row: name for name, row in ids.items()}
    tuned = {names.get(row, "custom" if row == SPEAKER_ROW else f"custom_{row}"): row for row in sorted(rows)}
    dialects = dict.fromkeys(tuned, False) | (talker.get("spk_is_dialect") or {})
    speakers = {"spk_id": ids | tuned, "spk_is_dialect": dialects, "default_speaker": next(iter(tuned))}
    return config | {"tts_model_type": "custom_voice", "talker_config": talker | speakers}


def _row(key: str) -> int:
    if key in ("target_speaker_embedding", "embedding"):
        return SPEAKER_ROW
    if not (number := key.removeprefix("embedding_")).isdecimal():
        raise StartupError(f"{SPEAKER_FILE} has the unknown tensor {key}")
    return int(number)
