"""The surface model for visibility: one ellipsoid (splat) per point, excluding duplicates and outliers."""
