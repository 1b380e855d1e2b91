"""The Starlette app, with access and limits for all its protocols."""
