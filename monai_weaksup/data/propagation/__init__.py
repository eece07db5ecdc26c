"""Labels for the voxels that nobody painted, from those that somebody did."""
