# VoxCPM2 on one GPU: cloning, and voices designed from a description.
# Every key is listed in docs/configuration.md.
model: openbmb/VoxCPM2
device: cuda
host: 127.0.0.1
port: 8000
warmups: [prefill_shapes, voice_chat, cloning]
