"""Where a turn goes: an audio file, subtitles, a file of codes, the speakers. A file appears only once it is whole."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path

import msgspec

from streamtts.cli.say import subtitles
from streamtts.cli.say.playing import SAMPLE_TYPES, find_speakers, playing
from streamtts.session.audio.containers import AudioFile, FileFormat
from streamtts_client import Event, Turn
from streamtts_client._files import replacing
from streamtts_client.messages import Codes

# By the file's ending. Any other gets a WAV, unless it promises a format that we cannot write.
FORMATS: dict[str, FileFormat] = {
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


class Outputs:
    def __init__(self, output: Path | None, subtitles: Path | None, codes: Path | None, *, play: bool) -> None:
        self._audio = None if _ending(output) in SUBTITLES else output
        self._subtitles = [path for path in (None if self._audio else output, subtitles) if path]
        self._codes = codes
        self._play = play
        self.paths = [path for path in (output, subtitles, codes) if path]

    def check(self, encoding: str, inputs: Iterable[Path | None]) -> None:
        if not self.paths and not self._play:
            raise ValueError("say where the speech goes: -o FILE, --play or --dry-run")
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise ValueError("two of the outputs are the same file")
        sources = [source for source in inputs if source and source.is_file()]
        for path in self.paths:
            if cause := self._fault(path, encoding, sources):
                raise ValueError(f"cannot write {path}: {cause}")
        if self._play and encoding not in SAMPLE_TYPES:
            raise ValueError(f"cannot play {encoding}; leave --encoding out")
        if self._play:
            find_speakers()

    def _fault(self, path: Path, encoding: str, sources: list[Path]) -> str | None:
        if path.is_dir():
            return "it is a folder"
        if not path.parent.is_dir():
            return f"there is no folder {path.parent}"
        if path.exists() and any(map(path.samefile, sources)):
            return "it is one of the inputs"
        if path in self._subtitles and _ending(path) not in SUBTITLES:
            return "subtitles end in .srt or .vtt"
        if path == self._audio and _ending(path) in UNWRITABLE:
            return f"`say` writes {', '.join(['.wav', *FORMATS, *SUBTITLES])}"
        if path == self._audio and FORMATS.get(_ending(path), "pcm") != "pcm" and encoding != "pcm_s16le":
            return "--encoding is for .wav and .pcm files"
        return None

    @contextlib.asynccontextmanager
    async def writing(self, turn: Turn) -> AsyncIterator[Callable[[Event], Awaitable[None]]]:
        """Yields a function to call with each of the turn's events."""

        async def write(event: Event) -> None:
            # An encoder blocks the loop on purpose: if it is slower than the model, the model waits for it.
            if isinstance(event, bytes) and audio:
                audio.write(event)
            if isinstance(event, bytes) and play:
                await play(event)
            if isinstance(event, Codes) and codes:
                codes.write(msgspec.json.encode(event) + b"\n")

        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_context
            captions = {enter(replacing(path)): SUBTITLES[_ending(path)] for path in self._subtitles}
            codes = enter(replacing(self._codes)) if self._codes else None
            audio = None
            if self._audio:
                format = FORMATS.get(_ending(self._audio), "wav")
                audio = enter(AudioFile(enter(replacing(self._audio)), format, turn.sample_rate, turn.encoding))
            play = await stack.enter_async_context(playing(turn.sample_rate, turn.encoding)) if self._play else None
            yield write
            for file, render in captions.items():
                file.writelines(cue.encode() for cue in render(turn.words))


def _ending(path: Path | None) -> str:
    return path.suffix.lower() if path else ""
