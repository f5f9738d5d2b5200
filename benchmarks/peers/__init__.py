"""The runs of other tools that `recipes` and `time-to-accuracy` start, and the latter's results."""
