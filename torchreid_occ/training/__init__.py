"""Engines, optimisers, schedules and the run's folder."""
