"""Starts SGLang's ModelRunner on its Qwen3, over the tensors that a family has already loaded."""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.configs.shared_experts import SharedExpertsConfig
from sglang.srt.distributed import bootstrap
from sglang.srt.environ import envs
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.rotary_embedding import RotaryEmbedding
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_loader.loader import BaseModelLoader
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.models.qwen3 import Qwen3ForCausalLM
from sglang.srt.runtime_context import SpawnRanks, get_model, publish
from sglang.srt.server_args import ServerArgs
from torch import Tensor

from streamtts.models.layers.transformer import Transformer

# Left to itself, SGLang picks for some GPUs an attention backend that needs pages of more than one position.
ATTENTION = {"cpu": "torch_native", "cuda": "triton"}
# The table and the head are the family's. SGLang's own are never read, so they get the least size that it pads to.
VOCABULARY = 64


class HiddenStatesQwen3(Qwen3ForCausalLM):
    shared_experts_config = SharedExpertsConfig()  # the runner reads it even from a model with no experts

    def forward(self, input_ids: Tensor, positions: Tensor, batch: ForwardBatch, **_: Any) -> LogitsProcessorOutput:
        # The runner's own `input_embeds` argument is absent in decode, and rounded to bfloat16 in prefill.
        hidden = self.model(input_ids, positions, batch, batch.input_embeds)
        return LogitsProcessorOutput(next_token_logits=None, hidden_states=hidden)


def start_runner(stack: Transformer, context: int, slots: int, positions: int) -> ModelRunner:
    """Its pool has `positions`, or fewer if SGLang finds too little memory. Its settings are process-wide."""
    device, folder = stack.norm.gain.device, Path(tempfile.mkdtemp(dir=_scratch().name))
    (folder / "config.json").write_text(json.dumps(_qwen3_config(stack, context)))
    args = ServerArgs(
        model_path=str(folder),
        host="127.0.0.1",
        device=device.type,
        dtype=str(stack.norm.gain.dtype).removeprefix("torch."),
        attention_backend=ATTENTION[device.type],
        sampling_backend="pytorch",
        grammar_backend="none",
        page_size=1,
        context_length=context,
        max_running_requests=slots,
        max_total_tokens=positions,
        # Of what is free once the weights are loaded. `positions` already leaves room for everything else.
        mem_fraction_static=0.99,
        skip_tokenizer_init=True,
        disable_cuda_graph=True,
        disable_overlap_schedule=True,
    )
    args.resolve_once()
    publish(args, role="scheduler", ranks=SpawnRanks(world_rank=0, gpu_id=device.index or 0))
    config = ModelConfig.from_server_args(args)
    if not torch.distributed.is_initialized():
        with envs.SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE.override((folder / "group").as_uri()):  # no TCP store
            bootstrap.init_parallel_runtime(server_args=args, device=device.type, dist_port=0)
    bootstrap.init_layer_runtime(model_config=config)
    with get_model().override(load_format=_loader(stack)):
        runner = ModelRunner(config, args.mem_fraction_static, device.index or 0, nccl_port=0, server_args=args)
    runner.alloc_memory_pool()
    runner.init_attention_backends()
    runner.init_cuda_graphs()  # with graphs off, this makes the eager runner
    return runner


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Lasts as long as the process, as the process group keeps a file in it."""
    return tempfile.TemporaryDirectory(prefix="streamtts-sglang-")


def _qwen3_config(stack: Transformer, context: int) -> dict[str, Any]:
    shape = stack.shape
    return {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": True,
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "intermediate_size": shape.ffn,
        "rms_norm_eps": shape.eps,
        "max_position_embeddings": context,
    }


def _loader(stack: Transformer) -> type[BaseModelLoader]:
    class SharingLoader(BaseModelLoader):
        """Builds the model with no storage, then points it at the stack's tensors."""

        def download_model(self, model_config: ModelConfig) -> None:
            """There is nothing to fetch."""

        def load_model(self, *, model_config: ModelConfig, device_config: Any) -> torch.nn.Module:
            (positions, dim), dtype = stack.rope.shape, model_config.dtype
            with set_default_torch_dtype(dtype), torch.device("meta"):
                model = HiddenStatesQwen3(model_config.hf_config)
                # Not the one that SGLang made, which it shares with every model of these sizes.
                rope = RotaryEmbedding(dim, dim, positions, base=10000, is_neox_style=True, dtype=dtype)
            # The family's table, not one computed from the base: Higgs and S2-Pro were trained on rounded ones.
            rope.cos_sin_cache = stack.rope
            for layer in model.model.layers:
                layer.self_attn.rotary_emb = rope
            model.model.load_state_dict(_tensors(stack), assign=True)
            return model.requires_grad_(False).eval()

    return SharingLoader


def _tensors(stack: Transformer) -> dict[str, Tensor]:
    """By SGLang's names. It joins q, k and v, and gate and up, in the same order as we do."""
    tensors = {"norm": stack.norm.gain, "embed_tokens": stack.norm.gain.new_zeros(VOCABULARY, stack.shape.width)}
    for index, layer in enumerate(stack.layers):
        assert layer.qk_norm is not None
        named = {
            "input_layernorm": layer.attention_norm.gain,
            "self_attn.qkv_proj": layer.qkv.weight,
            "self_attn.q_norm": layer.qk_norm.gain[0],
            "self_attn.k_norm": layer.qk_norm.gain[-1],
            "self_attn.o_proj": layer.out.weight,
            "post_attention_layernorm": layer.mlp_norm.gain,
            "mlp.gate_up_proj": layer.gate_up.weight,
            "mlp.down_proj": layer.down.weight,
        }
        tensors |= {f"layers.{index}.{name}": tensor for name, tensor in named.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}
