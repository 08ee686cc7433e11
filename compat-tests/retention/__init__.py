"""Time to live, retention by acknowledgement, and memory topics."""
