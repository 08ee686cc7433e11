"""Tuple trees on a cluster whose workers and nodes are killed, and the checker of their history."""
