"""Meshes and the transport through which every message passes."""
