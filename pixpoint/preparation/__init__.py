"""Turns a scene into a prepared scene: voxels, point-pixel correspondences and pixel labels."""
