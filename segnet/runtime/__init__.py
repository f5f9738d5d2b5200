"""Devices, ranks, signals, threads and files: what any verb runs on."""
