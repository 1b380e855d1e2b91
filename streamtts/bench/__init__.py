"""The load generator, the step timer and word error rate."""
