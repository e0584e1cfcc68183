"""`sublet demo`: a real daemon and real processes, with the story told as it happens."""
