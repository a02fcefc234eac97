"""Ways to watch a call, such as a fit. They only listen: nothing here can change a result."""
