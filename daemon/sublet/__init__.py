"""The asyncio shell around the decisions of `sublet_statemachine`, and the commands."""
