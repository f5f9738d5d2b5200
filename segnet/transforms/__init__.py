"""Preparation, augmentation and the drawing of training windows."""
