"""NumPy's semantics, one family a file.

A chapter is imported when a call first needs it, since thousands of ranks that open every file are
hard on a shared file system.
"""
