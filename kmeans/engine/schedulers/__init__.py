"""Threads or a cluster: where graphs run, and how no wait for one is in vain."""
