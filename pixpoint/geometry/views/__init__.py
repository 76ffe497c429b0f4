"""Projection of points into images, occlusion, and view quality."""
