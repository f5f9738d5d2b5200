"""Finding, pairing, reading, checking and splitting cases."""
