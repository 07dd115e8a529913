"""From results to summaries, tables and figures."""
