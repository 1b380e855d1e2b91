# Higgs Audio v3 (4B) on one GPU. Its weights are licensed for non-commercial use only: see docs/models.md.
# Every key is listed in docs/configuration.md.
model: bosonai/higgs-audio-v3-tts-4b
device: cuda
host: 127.0.0.1
port: 8000
warmups: [prefill_shapes, voice_chat, cloning]

# To share the card, or to fit a small one:
# memory_gb: 24
# engine:
#   max_batch: 16
