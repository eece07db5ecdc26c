"""A process that keeps models loaded, and serves 3D Slicer over its standard input and output."""
