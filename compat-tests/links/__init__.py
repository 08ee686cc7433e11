"""Links that mirror and merge other clusters."""
