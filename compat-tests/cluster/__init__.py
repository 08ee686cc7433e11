"""Scenarios on several nodes, each with a cluster of its own."""
