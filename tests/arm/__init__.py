"""Tests that run as aarch64 under QEMU: `make test-arm`."""
