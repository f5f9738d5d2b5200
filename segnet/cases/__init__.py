"""Finding, pairing, splitting and checking cases; what label values mean."""
