"""The building blocks that every model family shares."""
