"""nano through the engine, against transformers' Qwen3 on the same weights."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import DynamicCache, Qwen3Config, Qwen3Model

from streamtts.device.engine.probe import Head
from streamtts.models.nano.family import FOLDER as NANO
from tests.device.engine.harness import Driver, family_of

TEXT = "the kettle is on."
BOC, EOC = 1024, 1025
HEAD = Head(5, 3)


@cache
def qwen3(voice):
    """Greedy rows, their log-probabilities, the frames and where HEAD looked, with no code of ours."""
    tensors = {name: x.float() for file in NANO.glob("*.safetensors") for name, x in load_file(file).items()}
    model = Qwen3Model(Qwen3Config(**json.loads((NANO / "config.json").read_text())["text_config"])).eval()
    model.set_attn_implementation("eager")
    body = {name.removeprefix("body."): x for name, x in tensors.items() if name.startswith("body.")}
    model.load_state_dict(body | {"embed_tokens.weight": tensors["tied.embedding.text_embedding.weight"]})
    table = tensors["tied.embedding.modality_embeddings.0.embedding.weight"].view(8, 1026, -1)
    tokenizer, books = Tokenizer.from_file(str(NANO / "tokenizer.json")), torch.arange(8)
    parts = ["<|tts|>", f"<|text|>{TEXT}<|audio|>"]
    if voice:
        stored = json.loads((NANO / "voices.json").read_text())[voice]
        columns = [[BOC] * c + list(codes) + [EOC] * (7 - c) for c, codes in enumerate(zip(*stored["codes"]))]
        parts[1:1] = [f"<|ref_text|>{stored['text']}<|ref_audio|>", torch.tensor(columns).T]

    def embed(part):
        if isinstance(part, str):
            return model.embed_tokens(torch.tensor(tokenizer.encode(part).ids))
        return table[books, part].sum(1)

    with torch.inference_mode():
        x, past, rows, scores = torch.cat([embed(part) for part in parts]), DynamicCache(), [], []
        text, looked = slice(len(x) - 1 - len(TEXT), len(x) - 1), []
        while len(rows) < 7 or rows[-7][0] != EOC:
            output = model(inputs_embeds=x[None], cache=past, output_attentions=True)
            logits = table @ output.last_hidden_state[0, -1]
            looked.append(output.attentions[HEAD.layer][0, HEAD.index, -1, text].argmax().item())
            rows.append(logits.argmax(1).masked_fill(books > len(rows), BOC))
            scores.append(logits.log_softmax(1)[books, rows[-1]])
            x = embed(rows[-1][None])
    rows = torch.stack(rows).numpy()
    frames = np.stack([rows[c : len(rows) - 7 + c, c] for c in range(8)], 1)
    return rows, torch.stack(scores).numpy(), np.where(frames >= BOC, 0, frames), looked


@pytest.mark.parametrize("voice", [None, "slow"])
def test_greedy_frames_equal_those_of_transformers(voice):
    family = family_of()
    assert np.array_equal(Driver(family).speak(TEXT, family.voices.get(voice)), qwen3(voice)[2])


def test_logprobs_are_those_of_transformers_and_go_only_to_who_asked():
    driver = Driver(family_of())
    quiet, asking = driver.submit("a longer neighbour, who asked for nothing."), driver.submit(TEXT, logprobs=True)
    driver.run()
    rows, scores, *_ = qwen3(None)
    assert [drawn.codes for drawn in driver.drawn[asking]] == rows.tolist()
    np.testing.assert_allclose([drawn.logprobs for drawn in driver.drawn[asking]], scores, atol=1e-3)
    assert [drawn.forced for drawn in driver.drawn[asking]] == (rows == BOC).tolist()
    assert not driver.drawn[quiet]


def test_the_attended_characters_are_those_of_transformers_and_go_only_to_who_asked():
    family = family_of()
    driver = Driver(family, head=HEAD, prefill_chunk=32)
    quiet = driver.submit("a longer neighbour, who asked for nothing.")
    asking = driver.submit(TEXT, family.voices["slow"], word_times=True)
    driver.run()
    assert driver.attended[asking] == [1, *(token + 1 for token in qwen3("slow")[3][1:])]
    assert not driver.attended[quiet]
