"""From a summary of the data to a plan."""
