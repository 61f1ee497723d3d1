from tests.folders import folder, small_tiles  # noqa: F401
