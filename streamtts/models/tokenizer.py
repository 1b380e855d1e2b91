"""Tokenises users' text as text: a structural token enters a prompt only when the family asks for it by name."""

import json
import re
from pathlib import Path
from typing import NamedTuple, Self
from zlib import crc32

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from streamtts.link.errors import StartupError

JSON_FILES, BPE_FILES = ("tokenizer.json",), ("vocab.json", "merges.txt")
QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Tokens(NamedTuple):
    ids: list[int]
    ends: list[int]  # for each, how many of the text's characters it and those before it cover


class TextTokenizer:
    def __init__(self, plain: Tokenizer, added: dict[str, int]) -> None:
        self.plain, self._added = plain, added

    @classmethod
    def from_json(cls, file: Path) -> Self:
        spec = json.loads(file.read_bytes())
        plain = Tokenizer.from_str(json.dumps(spec | {"added_tokens": [], "truncation": None, "padding": None}))
        return cls(plain, {token["content"]: token["id"] for token in spec["added_tokens"]})

    @classmethod
    def from_bpe(cls, vocabulary: Path, merges: Path) -> Self:
        """Qwen2's byte-level BPE, whose files leave the rest to code. It has no added tokens."""
        plain = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        plain.normalizer = normalizers.NFC()
        plain.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN2_SPLIT), "isolated"), to_bytes])
        return cls(plain, {})

    def special(self, token: str) -> int:
        found = self._added.get(token, self.plain.token_to_id(token))
        if found is None:
            raise StartupError(f"tokenizer.json lacks the token {token}")
        return found

    def encode(self, text: str, tags: str | None = None) -> list[int]:
        """Adds no BOS. Of the added tokens, only those that match the expression `tags` are honoured."""
        return self.split(text, tags).ids

    def split(self, text: str, tags: str | None = None) -> Tokens:
        """Like `encode`, and says where each token ends."""
        tokens, start = Tokens([], []), 0

        def add_plain(stop: int) -> None:
            encoding = self.plain.encode(text[start:stop], add_special_tokens=False)
            tokens.ids.extend(encoding.ids)
            tokens.ends.extend(start + end for _, end in encoding.offsets)

        for match in re.finditer(tags, text) if tags else ():
            if match[0] in self._added:
                add_plain(match.start())
                tokens.ids.append(self._added[match[0]])
                tokens.ends.append(start := match.end())
        add_plain(len(text))
        return tokens

    def settled(self, text: str) -> Tokens:
        """The tokens that no later text can change: those of every pre-token but the last."""
        # A run of white space is split by what follows it, so only its first character counts.
        encoding = self.plain.encode(text[: len(text.rstrip()) + 1], add_special_tokens=False)
        words = encoding.word_ids
        count = words.index(words[-1]) if words else 0
        return Tokens(encoding.ids[:count], [end for _, end in encoding.offsets[:count]])


class RandomTokenizer:
    """Goes with random weights: two tokens for five characters, which is more than a real one gives."""

    def special(self, token: str) -> int:
        return crc32(token.encode()) % 32

    def encode(self, text: str, tags: str | None = None) -> list[int]:
        return [self.special(text[i // 2]) for i in range(0, 2 * len(text), 5)]

    def split(self, text: str, tags: str | None = None) -> Tokens:
        return Tokens(self.encode(text), [min(i // 2 + 3, len(text)) for i in range(0, 2 * len(text), 5)])

    def settled(self, text: str) -> Tokens:
        """Like a real one's, its last word waits for a space."""
        return self.split(text[: max(0, text.rfind(" "))].rstrip())
