"""Computes a value over time: the database groups it by period, gaps are filled, and complete periods are compared."""
