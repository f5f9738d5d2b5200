"""NiftyNet's networks and losses."""
