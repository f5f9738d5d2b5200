"""Recognising how a folder of scans is laid out, and writing its config."""
