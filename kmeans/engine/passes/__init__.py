"""How a pass runs: map over the blocks, reduce, and update."""
