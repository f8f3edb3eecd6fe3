"""Checks on the result of a successful query, one module for each topic.

A check is a `check_*` function that takes the context of `hints/context.py` and returns its notes. It is a
generator if it uses `hints/probes.py`. To add one, write that function,
a `may_*` method in `hints/prefilter.py` and an entry in `hints/registry.py`.

This file imports nothing, so that running one check does not load the others.
"""
