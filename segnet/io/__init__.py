"""A reader and a writer for each file format. `formats.py` is the table of them."""
