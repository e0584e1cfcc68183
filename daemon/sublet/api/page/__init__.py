"""The page at `/`. It says of tenants only what the metrics beside it do."""
