"""Blocked matrix factorisations."""
