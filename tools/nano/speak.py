"""The slow, plain way to run nano: transformers' Qwen3, one request, the whole clip decoded at once.

python speak.py "Hello there." out.wav [VOICE]
"""

import json
import sys
import wave
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from teacher import HifiGan
from tokenizers import Tokenizer
from torch import Tensor
from transformers import DynamicCache, Qwen3Config, Qwen3Model

MODEL = Path(__file__).parents[2] / "streamtts" / "models" / "nano" / "checkpoint"
AUDIO = "tied.embedding.modality_embeddings.0."
BOC, EOC, BOOKS = 1024, 1025, 8


def under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class Nano:
    def __init__(self, folder: Path = MODEL) -> None:
        tensors = {
            name: value.float() for file in folder.glob("*.safetensors") for name, value in load_file(file).items()
        }
        self.body = Qwen3Model(Qwen3Config(**json.loads((folder / "config.json").read_text())["text_config"])).eval()
        self.body.load_state_dict(
            under(tensors, "body.") | {"embed_tokens.weight": tensors["tied.embedding.text_embedding.weight"]}
        )
        self.table = tensors[AUDIO + "embedding.weight"].view(BOOKS, EOC + 1, -1)
        self.codec = under(tensors, AUDIO + "model.")
        self.decoder = HifiGan()
        self.decoder.load_state_dict(under(self.codec, "decoder."))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.voices = json.loads((folder / "voices.json").read_text())

    def text(self, text: str) -> Tensor:
        return self.body.embed_tokens(torch.tensor(self.tokenizer.encode(text).ids))

    def audio(self, rows: Tensor) -> Tensor:
        return self.table[torch.arange(BOOKS), rows].sum(-2)

    def prompt(self, text: str, reference: dict | None) -> Tensor:
        parts = [self.text("<|tts|>")]
        if reference:
            codes = torch.tensor(reference["codes"])
            rows = torch.stack(
                [F.pad(F.pad(codes[:, c], (c, 0), value=BOC), (0, BOOKS - 1 - c), value=EOC) for c in range(BOOKS)], 1
            )
            parts += [self.text(f"<|ref_text|>{reference['text']}<|ref_audio|>"), self.audio(rows)]
        return torch.cat([*parts, self.text(f"<|text|>{text}<|audio|>")])

    @torch.inference_mode()
    def codes(self, text: str, reference: dict | None = None, temperature: float = 0.0, top_k: int = 30) -> Tensor:
        """Frames [T, 8], with the delay undone."""
        x, cache, rows, end = self.prompt(text, reference), DynamicCache(), [], None
        limit = self.body.config.max_position_embeddings - len(x)
        while len(rows) < (limit if end is None else end + BOOKS - 1):
            logits = self.table @ self.body(inputs_embeds=x[None], cache=cache).last_hidden_state[0, -1]
            if temperature:
                best, ids = logits.topk(top_k)
                row = ids.gather(1, (best / temperature).softmax(1).multinomial(1))[:, 0]
            else:
                row = logits.argmax(1)
            row[len(rows) + 1 :] = BOC
            if end is None and row[0] == EOC:
                end = len(rows)
            rows.append(row)
            x = self.audio(row[None])
        delayed, count = torch.stack(rows), len(rows) - BOOKS + 1
        frames = torch.stack([delayed[c : c + count, c] for c in range(BOOKS)], 1)
        return frames.masked_fill(frames >= BOC, 0)

    @torch.inference_mode()
    def waveform(self, frames: Tensor) -> Tensor:
        summed = self.codec["codebooks"][torch.arange(BOOKS), frames].sum(1)
        latents = F.linear(summed, self.codec["project.weight"], self.codec["project.bias"])
        return self.decoder(latents.view(-1, 192).T[None])[0]


if __name__ == "__main__":
    nano = Nano()
    samples = nano.waveform(nano.codes(sys.argv[1], nano.voices[sys.argv[3]] if sys.argv[3:] else None))
    with wave.open(sys.argv[2], "wb") as out:
        out.setparams((1, 2, 22050, 0, "NONE", ""))
        out.writeframes((samples * 32767).short().numpy().tobytes())
