"""What the benchmark asks to have spoken."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from streamtts.textfile import read_text


class Prompt(Struct, frozen=True):
    text: str
    clip: str | None = None  # the path of a reference to clone
    clip_text: str = ""
    first_line_words: int = 0


def read_prompts(path: Path) -> list[Prompt]:
    """One prompt a line. A `.lst` file is in Seed-TTS's form: id|clip's text|clip's path|text."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    if not lines:
        raise ValueError(f"{path} has no text")
    if path.suffix != ".lst":
        return [Prompt(line) for _, line in lines]
    return [_seed_tts_prompt(path, number, line) for number, line in lines]


def _seed_tts_prompt(path: Path, number: int, line: str) -> Prompt:
    match [field.strip() for field in line.split("|")]:
        case [_, text] if text:
            return Prompt(text)
        case [_, clip_text, clip, text] | [_, clip_text, clip, text, _] if text:
            if not (path.parent / clip).is_file():
                raise ValueError(f"{path}, line {number}: there is no clip at {path.parent / clip}")
            return Prompt(text, str(path.parent / clip), clip_text)
    raise ValueError(f"{path}, line {number}: expected id|clip's text|clip's path|text")


def take(prompts: Sequence[Prompt], count: int, lines: int) -> list[Prompt]:
    """`count` prompts of `lines` lines each, in order and starting over as needed, each in its first line's voice."""
    groups = [[prompts[(n * lines + line) % len(prompts)] for line in range(lines)] for n in range(count)]
    return [
        structs.replace(
            group[0], text=" ".join(prompt.text for prompt in group), first_line_words=len(group[0].text.split())
        )
        for group in groups
    ]
