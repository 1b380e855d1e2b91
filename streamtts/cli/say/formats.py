"""What a file's ending says is to be written."""

from pathlib import Path

from streamtts.cli.say import subtitles
from streamtts.session.audio.containers import FileFormat

# Any other ending gets a WAV, unless it promises a format that we cannot write.
FORMATS: dict[str, FileFormat] = {
    ".wav": "wav",
    ".mp3": "mp3",
    ".opus": "opus",
    ".ogg": "opus",
    ".flac": "flac",
    ".m4a": "m4a",
    ".m4b": "m4a",
    ".aac": "aac",
    ".pcm": "pcm",
}
UNWRITABLE = {".aif", ".aiff", ".ass", ".caf", ".json", ".mka", ".mkv", ".mp4", ".ssa", ".txt", ".webm", ".wma"}
SUBTITLES = {".srt": subtitles.srt, ".vtt": subtitles.vtt}


def ending(path: Path | None) -> str:
    return path.suffix.lower() if path else ""


def format_of(path: Path) -> FileFormat:
    return FORMATS.get(ending(path), "wav")


def audio_fault(path: Path, encoding: str) -> str | None:
    if ending(path) in UNWRITABLE:
        return f"`say` writes {', '.join([*FORMATS, *SUBTITLES])}"
    if format_of(path) not in ("wav", "pcm") and encoding != "pcm_s16le":
        return "--encoding is for .wav and .pcm files"
    return None
