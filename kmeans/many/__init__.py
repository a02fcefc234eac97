"""Many fits in one call: a model for each group, and the codebooks of a quantizer."""
