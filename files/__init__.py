"""Users' files in, result files out."""
