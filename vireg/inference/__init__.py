"""What results mean together: the table of methods, cross-checks, the reference and the verdict."""
