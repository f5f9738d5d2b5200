"""The types of what a release stores, and the one place where their format is migrated."""
