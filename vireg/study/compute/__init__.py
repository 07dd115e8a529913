"""From runs to their outcomes: one run, many on this machine, or many on a cluster. Nothing here writes a file."""
