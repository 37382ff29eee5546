"""Encoders of images, with their preprocessing and augmentation."""
