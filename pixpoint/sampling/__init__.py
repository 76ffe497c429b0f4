"""Tiles, cylinders, crops and augmentations: from prepared scenes to batches."""
