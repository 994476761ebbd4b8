from typing import Any

VERSION: tuple[int, ...]
VERSION_STATUS: str
VERSION_TEXT: str

# Keeps the modules that have no stubs, such as `curandom` and `scan`, importable.
def __getattr__(name: str) -> Any: ...
