"""Threads that share nothing but mailboxes. Knows nothing of speech."""
