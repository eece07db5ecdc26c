"""Remedies for scarce and unreliable labels, each of which hooks into the one training step."""
