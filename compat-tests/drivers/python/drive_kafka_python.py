"""Drives whichever kafka-python comes first on the module path."""

from threading import Thread

from contract import Options, Record, kafka_python_consumer_settings, print_record, run
from kafka import KafkaConsumer, KafkaProducer


def pin(options: Options) -> dict[str, object]:
    return {"api_version": tuple(map(int, options.pin.split(".")))} if options.pin else {}


def produce(options: Options, records: list[Record]) -> None:
    producer = KafkaProducer(
        bootstrap_servers=options.bootstrap,
        compression_type=None if options.codec == "none" else options.codec,
        acks="all",
        **pin(options),
    )
    results = [
        producer.send(options.topic, r.value, r.key, r.headers, r.partition, r.timestamp)
        for r in records
    ]
    for result in results:
        result.get(60)
    producer.close()


def consume(options: Options, input_open: Thread) -> None:
    settings = kafka_python_consumer_settings(options) | {"reconnect_backoff_max_ms": 500}
    if options.cooperative:
        # Absent from the 2.0 line.
        from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

        settings["partition_assignment_strategy"] = [CooperativeStickyAssignor]
    consumer = KafkaConsumer(options.topic, **settings, **pin(options))
    # Or it joins before it knows the partitions, and again when it does. If a poll times out in
    # that second join, 3.0 takes it for done, never reads the assignment and sends no heartbeat.
    consumer.partitions_for_topic(options.topic)
    while input_open.is_alive():
        for records in consumer.poll(100).values():
            for r in records:
                print_record(r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)
    consumer.close()


run(produce, consume)
