"""The ELAN plugin: the recognizer protocol, the recognizers and their installer."""
