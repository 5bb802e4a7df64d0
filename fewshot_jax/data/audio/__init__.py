"""Sound: its files, its log-mel spectrograms and its datasets."""
