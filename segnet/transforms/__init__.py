"""Preparation, augmentation and the drawing of training patches."""
