"""Scoring against a total station, and the report."""
