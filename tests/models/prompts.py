"""Reads a prompt without the engine."""

import torch

from streamtts.models.prompt import AUDIO


def ids_of(prompt):
    return prompt.tokens[:, 0].tolist()


def frames_of(prompt):
    return prompt.tokens[prompt.tokens[:, 0] == AUDIO, 1:]


def embedded(family, prompt):
    inputs = family.lm.embed(torch.from_numpy(prompt.tokens))
    if prompt.vectors is not None:
        inputs[list(prompt.vector_positions)] += family.lm.embed_vectors(prompt.vectors)
    return inputs
