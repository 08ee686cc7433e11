"""Drives aiokafka."""

import asyncio
from threading import Thread

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from contract import Options, Record, kafka_python_consumer_settings, print_record, run


async def produce(options: Options, records: list[Record]) -> None:
    async with AIOKafkaProducer(
        bootstrap_servers=options.bootstrap,
        compression_type=None if options.codec == "none" else options.codec,
        enable_idempotence=True,
    ) as producer:
        results = [
            await producer.send(options.topic, r.value, r.key, r.partition, r.timestamp, r.headers)
            for r in records
        ]
        await asyncio.gather(*results)


async def consume(options: Options, input_open: Thread) -> None:
    settings = kafka_python_consumer_settings(options)
    async with AIOKafkaConsumer(options.topic, **settings) as consumer:
        while input_open.is_alive():
            for records in (await consumer.getmany(timeout_ms=100)).values():
                for r in records:
                    print_record(r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)


run(lambda *given: asyncio.run(produce(*given)), lambda *given: asyncio.run(consume(*given)))
