"""What log Z per coordinate tends to as p grows. These need no data."""
