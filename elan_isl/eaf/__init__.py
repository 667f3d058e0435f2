"""The EAF file format: reading, editing, verifying and saving."""
