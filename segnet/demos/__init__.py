"""The whole job on phantom scans or on PROMISE12."""
