"""Exact nearest neighbours, and the principal axes of neighbourhoods.

This stays hand-written for speed. With scipy's cKDTree for the 16 neighbours of each point, `map` on 9 million points
takes 2.7 times the CPU time; with pykdtree, which is LGPL, 2.2 times. pynanoflann has no wheel for Python 3.14. The
tree can also exceed memory, and kernels traverse it for frustum culling and ball queries.
"""
