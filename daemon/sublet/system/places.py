"""Where things lie that both the daemon and its commands must find."""

from pathlib import Path

SYSTEM_STATE = Path("/var/lib/sublet")

# In a state folder
USERS_SOCKET = "users"
USAGE = "usage"
DEVICES = "devices"
