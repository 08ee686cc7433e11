"""The same seeded requests, valid and invalid, to Klamm and to Apache Kafka."""
