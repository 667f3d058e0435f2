"""What a review in the browser shows: its signs, the ranked options for each, and grids of similar signs."""
