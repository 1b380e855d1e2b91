"""What a server has one of, however many fronts and devices it runs: limits, metrics and the log of turns. No torch."""
