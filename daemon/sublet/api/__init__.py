"""What the daemon serves: HTTP, the commands' socket, and the guards' sockets."""
