"""The runs of other tools that `time-to-accuracy` starts, and its results."""
