"""Datasets, their checks, sampling and augmentation."""
