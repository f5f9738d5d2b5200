"""What label values mean."""
