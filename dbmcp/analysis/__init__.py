"""Analyses that read from a Database: schema descriptions, search, hints, trends, profiles and index advice."""
