"""Metrics, their statistics, and the tables that hold them."""
