"""From the dataset's fingerprint to a plan."""
