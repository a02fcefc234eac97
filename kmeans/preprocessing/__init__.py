"""From the user's arguments and rows to the canonical rows that are clustered."""
