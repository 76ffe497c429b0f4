"""Prepare, train, predict and score."""
