"""From a config to a results file.

    syntax → data → config → compute → store

Each imports only from those to its left. `records` is what passes between them, and `sweep` drives the last two.
"""
