"""Recipes that rebuild the bundled weights. They are not installed."""
