"""Pages and charts: figures in, bounded views and self-contained HTML out."""
