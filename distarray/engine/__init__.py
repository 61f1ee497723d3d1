"""The few mechanisms that carry all routines. They know blocks and layouts, not NumPy's API."""
