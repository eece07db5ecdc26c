"""Prepared cases, and the batches that are drawn from them."""
