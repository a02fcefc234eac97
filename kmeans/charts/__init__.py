"""Charts as inline SVG, and a model's view in a notebook. The reports are built on these."""
