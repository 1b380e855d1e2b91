"""Training text with its phonemes, one tab-separated pair a line.

    python corpus.py NLTK_DATA/corpora corpus.tsv.xz

Sources: public-domain novels and US presidential addresses, WordNet 3.1's glosses and
examples, and generated strings of common words, spelled numbers and letter names.
"""

import itertools
import json
import lzma
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from num2words import num2words
from piper import PiperVoice
from teacher import REPO, VOICE
from wordfreq import top_n_list, word_frequency

MAX_CHARS = 220
NOVELISTS = ("austen", "bryant", "burgess", "carroll", "chesterton", "edgeworth", "melville")
LETTER_NAMES = (
    "ay bee see dee ee eff jee aitch eye jay kay ell em en oh pee cue ar ess tee you vee double-you ex why zee"
)
LETTERS = LETTER_NAMES.split()


def clean(text: str) -> str | None:
    text = re.sub(r'["_`()\[\]*]', "", text.lower().replace("--", ", "))
    text = re.sub(r"(?<![a-z])'|'(?![a-z])", "", text)
    text = re.sub(r"\d+", lambda m: num2words(int(m[0][:9])).replace(",", ""), text)
    text = re.sub(r" ([,.;:!?])", r"\1", " ".join(text.split())).strip(" ,;:-")
    ordinary = re.fullmatch(r"[a-z][a-z' ,.;:!?-]*", text) and not re.search(r"[.,;:]\S", text)
    return text if ordinary and len(text) <= MAX_CHARS else None


def prose(corpora: Path) -> Iterator[str]:
    books = [p for p in sorted((corpora / "gutenberg").glob("*.txt")) if p.name.startswith(NOVELISTS)]
    speeches = [p for d in ("state_union", "inaugural") for p in sorted((corpora / d).glob("*.txt"))]
    for path in books + speeches:
        text = " ".join(path.read_text("latin-1").replace('"', "").split())
        for short, spoken in (("Mrs.", "missus"), ("Mr.", "mister"), ("Dr.", "doctor")):
            text = text.replace(short, spoken)
        sentences = re.split(r"(?<=[.!?]) ", text)
        for sentence, following in itertools.pairwise(sentences):
            if len(sentence) <= MAX_CHARS:
                yield sentence
            else:
                yield from re.split(r"(?<=[;:]) |(?<=,) (?=and |but )", sentence)
            if len(sentence) + len(following) < 160:
                yield f"{sentence} {following}"


def wordnet(corpora: Path) -> Iterator[str]:
    for path in sorted((corpora / "wordnet31").glob("data.*")):
        for line in path.read_text().splitlines():
            if " | " in line:
                for part in line.split(" | ", 1)[1].split("; "):
                    part = part.strip('" ')
                    yield part if part.endswith(("?", "!")) else part + random.choice("....?!, ")


def generated(count: int) -> Iterator[str]:
    words = [w for w in top_n_list("en", 50_000) if re.fullmatch(r"[a-z']+", w) and re.search("[aeiouy]", w)]
    weights = list(itertools.accumulate(word_frequency(w, "en") ** 0.6 for w in words))
    for _ in range(count):
        length = random.choice((1, 2, 3)) if random.random() < 0.15 else random.randint(4, 22)
        parts = random.choices(words, cum_weights=weights, k=length)
        at, kind = random.randrange(length), random.random()
        if kind < 0.08:
            parts[at] = str(random.randrange(10 ** random.randint(1, 6)))
        elif kind < 0.12:
            parts[at] = " ".join(random.choices("0123456789", k=random.randint(3, 7)))
        elif kind < 0.16:
            parts[at] = " ".join(random.choices(LETTERS, k=random.randint(2, 5)))
        elif kind < 0.18:
            parts[at] = " ".join([parts[at]] * random.randint(2, 3))
        parts[:-1] = [w + "," * (random.random() < 0.06) for w in parts[:-1]]
        yield " ".join(parts) + random.choice("....?!, ")


def main(corpora: Path, out: str) -> None:
    random.seed(0)
    hf_hub_download(REPO, VOICE + ".json")
    voice = PiperVoice.load(hf_hub_download(REPO, VOICE))
    ids = {symbol: value[0] for symbol, value in voice.config.phoneme_id_map.items()}
    sources = itertools.chain(prose(corpora), wordnet(corpora), generated(170_000))
    with lzma.open(out, "wt", encoding="utf-8") as file:
        print(json.dumps(ids), file=file)
        for text in sorted({t for t in map(clean, sources) if t}):
            # espeak-ng ends a sentence only before a capital letter.
            cased = re.sub(r"(^|[.!?] )[a-z]", lambda m: m[0].upper(), text)
            phonemes = " ".join("".join(sentence) for sentence in voice.phonemize(cased))
            if phonemes and all(symbol in ids for symbol in phonemes):
                print(text, phonemes, sep="\t", file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
