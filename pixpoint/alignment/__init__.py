"""Estimates and corrects rotation errors of cameras relative to a cloud, from the images and without labels."""
