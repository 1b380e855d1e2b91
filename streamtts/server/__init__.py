"""The Starlette app: one file for each protocol, and access, limits and metrics for all."""
