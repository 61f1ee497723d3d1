"""Geometry: boxes, placements, layouts and plans. Pure functions, with no data and no MPI."""
