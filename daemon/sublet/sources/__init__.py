"""The ways a tenant arrives or changes, all through one admission."""
