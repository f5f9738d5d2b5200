"""The HTML page, and the figures, tables and methods for a paper."""
