"""Pictures of scans and labels, self-contained HTML pages, and the table of volumes."""
