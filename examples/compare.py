"""Compares a custom method with two built-in ones, and labels new points with the best."""

import numpy as np

import pixpoint
from pixpoint.methods.base import POINTS_ONLY, Method


class ByHeight(Method):
    """The first class near the ground, and the second above it."""

    paradigm = POINTS_ONLY
    needs_images = False

    def predict(self, model, tile):
        return np.eye(self.context.classes)[(tile["height"] > 0.3).astype(int)]


run = pixpoint.run("demo", methods=["geometry-mlp", "res16unet", ByHeight], settings={"steps": 50}, out="runs/compare")
board = run.leaderboard()
print(board[["method", "miou", "oa"]].round(1))

flat_ground = np.random.default_rng(0).uniform(0, 10, (10_000, 3)) * (1, 1, 0.001)
model = run.model(board.method[0])
labelled = model.predict(flat_ground)
print(model, "gives flat ground the ids", np.unique(labelled.label))
labelled.write("runs/compare/ground.laz")
