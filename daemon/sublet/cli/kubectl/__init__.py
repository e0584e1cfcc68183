"""`kubectl sublet`, which needs only the rights to read a namespace's Pods and Events."""
