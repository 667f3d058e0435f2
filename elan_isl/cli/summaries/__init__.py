"""Functions that format the result of each command as lines of text. None of them prints."""
