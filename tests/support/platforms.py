"""Markers for tests that cannot pass on every operating system."""

import os

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX paths, signals or file descriptors.")
