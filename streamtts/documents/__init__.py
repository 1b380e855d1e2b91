"""Reads books, notes and subtitles for `streamtts say`. The server imports none of this."""
