# Qwen3-TTS on one GPU. docs/models/qwen3-tts.md lists the five checkpoints, and docs/configuration.md every key.
model: Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice
device: cuda
host: 127.0.0.1
port: 8000
warmups: [prefill_shapes, voice_chat, cloning]

# On an 8 GB card:
# model: Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice
# engine: {max_batch: 8}
