"""What `sublet check` does with a file."""
