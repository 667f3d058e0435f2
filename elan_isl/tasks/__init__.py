"""The recognition tasks. They compute results, and neither print nor save EAF files."""
