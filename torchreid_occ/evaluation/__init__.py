"""Ranking, re-ranking and the statistics on top of them."""
