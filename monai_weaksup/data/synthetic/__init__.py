"""Phantoms, and simulated annotations of full masks."""
