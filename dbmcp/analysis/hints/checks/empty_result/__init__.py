"""Explains an empty or zero result: `conditions` finds what removed the last rows, and `contents` what they hold."""
