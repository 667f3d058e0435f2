"""What ELAN reads: a descriptor for each recognizer, the help page and the icon."""
