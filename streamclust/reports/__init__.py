"""Events turned into timelines, history summaries and plots."""
