"""What sessions and the device say to each other. Host data only, and no torch."""
