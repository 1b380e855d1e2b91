"""Model families: the interface, loading, and one folder for each."""
