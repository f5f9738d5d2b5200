"""Trying a plan before any case is preprocessed."""
