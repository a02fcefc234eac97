"""Tests that make hosts of their own. Pytest does not find them: start them through `run`."""
