"""Drafting a dataset file from a folder of scans and annotations."""
