"""Turns data files into tables."""
