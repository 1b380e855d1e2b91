"""What the fronts, the devices and their parent say to each other, and the channel that carries it. No torch."""
