"""Text: its files and tables, its tokens and its datasets."""
