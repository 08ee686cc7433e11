// Drives KafkaJS. The contract is in ../README.md.
const fs = require("node:fs");
const zstd = require("@bokuweb/zstd-wasm");
const { Kafka, CompressionCodecs, CompressionTypes, Partitioners, logLevel } = require("kafkajs");
const lz4 = require("lz4-napi");

// KafkaJS has only gzip built in; its users plug in the others.
CompressionCodecs[CompressionTypes.Snappy] = require("kafkajs-snappy");
CompressionCodecs[CompressionTypes.LZ4] = () => ({
  compress: (encoder) => lz4.compressFrame(encoder.buffer),
  decompress: (buffer) => lz4.decompressFrame(buffer),
});
CompressionCodecs[CompressionTypes.ZSTD] = () => ({
  compress: async (encoder) => Buffer.from(zstd.compress(encoder.buffer)),
  decompress: async (buffer) => Buffer.from(zstd.decompress(buffer)),
});

const text = (buffer) => (buffer === null ? null : buffer.toString());

async function produce(kafka, { topic, codec }) {
  const lines = fs.readFileSync(0, "utf8").split("\n").filter(Boolean);
  const messages = lines.map(JSON.parse).map((record) => {
    const headers = {};
    for (const [name, value] of record.headers) headers[name] = [...(headers[name] ?? []), value];
    return { ...record, headers };
  });
  const compression = ["none", "gzip", "snappy", "lz4", "zstd"].indexOf(codec);
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages, compression, acks: -1 });
  await producer.disconnect();
}

async function print({ partition, message }) {
  const headers = Object.entries(message.headers).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, text(value)]),
  );
  const record = {
    partition,
    offset: Number(message.offset),
    timestamp: Number(message.timestamp),
    key: text(message.key),
    value: text(message.value),
    headers,
  };
  console.log(JSON.stringify(record));
}

async function consume(kafka, { topic, group }) {
  const consumer = kafka.consumer({
    groupId: group,
    sessionTimeout: 30000,
    heartbeatInterval: 300,
    maxWaitTimeInMs: 300,
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: print });
  await new Promise((resolve) => process.stdin.on("end", resolve).resume());
  await consumer.disconnect();
}

async function main(command, json) {
  const options = JSON.parse(json);
  await zstd.init();
  const kafka = new Kafka({
    brokers: [options.bootstrap],
    retry: { retries: 100, maxRetryTime: 500 },
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  });
  await { produce, consume }[command](kafka, options);
  // KafkaJS can leak a socket while it reconnects, which would keep Node running.
  process.exit(0);
}

main(...process.argv.slice(2));
