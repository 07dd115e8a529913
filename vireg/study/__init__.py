"""From a config to a results file."""
