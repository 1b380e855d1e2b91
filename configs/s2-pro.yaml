# Fish Audio S2-Pro on one GPU. Its weights are licensed for non-commercial use only: see docs/models.md.
# Every key is listed in docs/configuration.md.
model: fishaudio/s2-pro
device: cuda
host: 127.0.0.1
port: 8000
warmups: [prefill_shapes, voice_chat, cloning]

# Compiles the codebook decoder. It slows the start, and gains no throughput on an H100:
# compile_level: partial
