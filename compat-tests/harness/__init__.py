"""Starts brokers and clients for the compatibility tests and the benchmarks."""
