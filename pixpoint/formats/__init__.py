"""Readers and writers of clouds, cameras, images and masks. Imports no torch."""
