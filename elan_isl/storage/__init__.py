"""Files other than EAFs: the cache, access control, atomic writes, backups, output files and model archives."""
