"""Linux and asyncio: processes, files, records, tasks. Nothing here knows of GPUs or tenants."""
