"""Benchmarks of speed, memory use and accuracy. They are not installed with the package."""
