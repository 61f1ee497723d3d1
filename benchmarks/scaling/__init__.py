"""Strong and weak scaling of a 3-D stencil: measured on a cluster, or estimated on one core."""
