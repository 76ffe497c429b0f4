"""Synthetic streets with exact ground truth."""
