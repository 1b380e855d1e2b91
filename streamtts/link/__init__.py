"""What the front and the device say to each other, and the channel that carries it. No torch."""
