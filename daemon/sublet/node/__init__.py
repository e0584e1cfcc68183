"""What the daemon knows: its GPUs, its tenants and their terms, and the record of them."""
