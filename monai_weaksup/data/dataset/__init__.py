"""The dataset file: its keys, and the cases that it names."""
