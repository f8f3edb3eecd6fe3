"""The health checks that all engines share. An engine reads the metadata, and these modules evaluate it.

The catalog is not enough: it omits hidden keys and indexes, and the attributes that distinguish similar indexes.
"""
