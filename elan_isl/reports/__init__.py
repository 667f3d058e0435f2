"""HTML pages, CSV tables, preview images and time series."""
