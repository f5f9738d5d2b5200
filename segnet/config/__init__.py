"""The schema, the plan's types, YAML and overrides."""
