"""The MCP protocol handlers and transports. No other package imports the MCP SDK."""

import sys
from importlib import import_module

# Their `__init__` modules only re-export names, including the client and the high-level server, which go unused.
_SDK_PACKAGES = ("mcp", "mcp.server")


def _import_sdk_lazily() -> None:
    """Import `_SDK_PACKAGES` so that each name that they re-export is loaded on first use."""
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, imported, names: importer in _SDK_PACKAGES)
    sys.set_lazy_imports("all")
    try:
        for package in _SDK_PACKAGES:
            import_module(package)
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


_import_sdk_lazily()
