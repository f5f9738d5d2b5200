"""Preprocessing, patch sampling and augmentation."""
