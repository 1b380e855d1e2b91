"""VoxCPM2: two language models that steer a flow-matching head, which draws patches of AudioVAE latents."""
