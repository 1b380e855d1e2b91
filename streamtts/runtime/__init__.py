"""The device process: loading, admission, warm-ups, the default voice, the encoder and the link."""
