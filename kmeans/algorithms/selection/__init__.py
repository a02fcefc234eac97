"""Score clusterings of different k, and suggest one."""
