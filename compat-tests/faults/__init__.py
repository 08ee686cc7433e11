"""A cluster under faults, with real clients and a checker. `scripts/soak` runs it."""
