"""Recognition of Irish fingerspelling."""
