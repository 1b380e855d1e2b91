"""One file for each protocol, and what they share."""
