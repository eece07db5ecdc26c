"""Pictures of scans and labels."""
