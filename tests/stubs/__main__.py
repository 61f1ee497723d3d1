"""Write the package's stubs: ``python -m tests.stubs``."""

from tests.stubs.rendering import render

for path, text in render().items():
    path.write_text(text)
