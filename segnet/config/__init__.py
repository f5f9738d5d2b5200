"""The schema of settings, YAML and overrides."""
