"""What the daemon has to say, and the log and history that keep it."""
