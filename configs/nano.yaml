# The small English model inside the package. It needs no download and no GPU.
# Every key is listed in docs/configuration.md.
model: nano
device: auto
host: 127.0.0.1
port: 8000
warmups: [prefill_shapes, voice_chat]
