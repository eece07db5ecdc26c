"""What people drew or stated about a case, read onto a grid."""
