"""Ways to find log Z and the posterior, in four families. Each family's `__init__` holds its `Method` values."""
