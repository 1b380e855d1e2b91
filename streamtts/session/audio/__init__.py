"""Rates, speeds, encodings, containers and uploaded clips. PyAV is imported only where it is used."""
