"""Folders, archives, tables, records and their caches, for any kind of file."""
