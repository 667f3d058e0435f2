"""The review page: a thin layer over `commands/review_session.py` and `commands/review_views.py`."""
