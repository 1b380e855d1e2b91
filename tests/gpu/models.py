import gc

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# All but nano run on random weights.
MODELS = {
    "nano": "nano",
    "higgs": "bosonai/higgs-audio-v3-tts-4b",
    "fish": "fishaudio/s2-pro",
    "voxcpm": "openbmb/VoxCPM2",
    "qwen3": "Qwen/Qwen3-TTS-12Hz-1.7B-Base",
}


def free_memory():
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()  # each stream has one, which pins the block that it was cut from
    torch.cuda.empty_cache()
