"""Klamm beside Apache Kafka. `scripts/bench` runs it; docs/performance.md has the method."""
