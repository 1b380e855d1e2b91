"""Tokenises users' text as text: a structural token enters a prompt only when the family asks for it by name."""

import json
import re
from pathlib import Path
from zlib import crc32

from tokenizers import Tokenizer

from streamtts.contract.speech import StartupError


class TextTokenizer:
    def __init__(self, file: Path) -> None:
        spec = json.loads(file.read_bytes())
        self._added = {token["content"]: token["id"] for token in spec["added_tokens"]}
        self.plain = Tokenizer.from_str(json.dumps(spec | {"added_tokens": [], "truncation": None, "padding": None}))

    def special(self, token: str) -> int:
        found = self._added.get(token, self.plain.token_to_id(token))
        if found is None:
            raise StartupError(f"tokenizer.json lacks the token {token}")
        return found

    def encode(self, text: str, tags: str | None = None) -> list[int]:
        """Adds no BOS. Of the added tokens, only those that match the expression `tags` are honoured."""
        ids, start = [], 0
        for match in re.finditer(tags, text) if tags else ():
            if match[0] in self._added:
                ids += [*self.encode(text[start : match.start()]), self._added[match[0]]]
                start = match.end()
        return ids + self.plain.encode(text[start:], add_special_tokens=False).ids


class RandomTokenizer:
    """Goes with random weights: two tokens for five characters, which is more than a real one gives."""

    def special(self, token: str) -> int:
        return crc32(token.encode()) % 32

    def encode(self, text: str, tags: str | None = None) -> list[int]:
        return [self.special(text[i // 2 : i // 2 + 3]) for i in range(0, 2 * len(text), 5)]
