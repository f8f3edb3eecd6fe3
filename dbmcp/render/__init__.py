"""Renders rows, schemas, plans and charts as text or images. This package does no I/O."""
