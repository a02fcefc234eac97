"""The arithmetic that gives every device, in any order, the same bits."""
