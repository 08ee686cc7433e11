import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Drives the stock Java client. One process serves every run against both brokers, so that the
 * client's own warming up is in no figure.
 *
 * <p>Each line of input is {@code WORK SERVER TOPIC RECORDS SECONDS [SETTING=VALUE]...}, and is
 * answered with one line of JSON. A run ends at whichever of its two limits comes first.
 */
public final class Load {
    private static final int RECORD_BYTES = 1024;
    private static final byte[][] VALUES = new byte[1024][RECORD_BYTES];

    private record Run(String topic, long records, long nanos, Map<String, Object> settings) {}

    public static void main(String[] arguments) throws Exception {
        Random random = new Random(1);
        Arrays.stream(VALUES).forEach(random::nextBytes);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", words[1]));
            for (String setting : Arrays.copyOfRange(words, 5, words.length)) {
                settings.put(setting.split("=")[0], setting.split("=")[1]);
            }
            long nanos = Duration.ofSeconds(Long.parseLong(words[4])).toNanos();
            Run run = new Run(words[2], Long.parseLong(words[3]), nanos, settings);
            System.out.println(switch (words[0]) {
                case "produce" -> produce(run, false);
                case "produce-keyed" -> produce(run, true);
                case "consume" -> consume(run);
                case "latency" -> latency(run);
                default -> throw new IllegalArgumentException(line);
            });
        }
    }

    private static String produce(Run run, boolean keyed) throws Exception {
        AtomicReference<Exception> failure = new AtomicReference<>();
        Callback check = (metadata, error) -> failure.compareAndSet(null, error);
        try (KafkaProducer<byte[], byte[]> producer = producer(run)) {
            producer.send(new ProducerRecord<>(run.topic, VALUES[0])).get();
            long began = System.nanoTime();
            long sent = 0;
            for (; sent < run.records && System.nanoTime() - began < run.nanos; sent++) {
                byte[] key = keyed ? Long.toString(sent).getBytes() : null;
                byte[] value = VALUES[(int) (sent % VALUES.length)];
                producer.send(new ProducerRecord<>(run.topic, key, value), check);
            }
            producer.flush();
            if (failure.get() != null) {
                throw failure.get();
            }
            return moved(sent * RECORD_BYTES, began);
        }
    }

    private static String consume(Run run) {
        try (KafkaConsumer<byte[], byte[]> consumer = consumer(run)) {
            long began = System.nanoTime();
            long bytes = 0;
            while (bytes < run.records * RECORD_BYTES && System.nanoTime() - began < run.nanos) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                    bytes += record.value().length;
                }
            }
            return moved(bytes, began);
        }
    }

    /** One record at a time, from the call to send until a waiting consumer has it. */
    private static String latency(Run run) {
        List<Long> nanos = new ArrayList<>();
        try (KafkaProducer<byte[], byte[]> producer = producer(run);
                KafkaConsumer<byte[], byte[]> consumer = consumer(run)) {
            long began = System.nanoTime();
            while (nanos.size() < run.records && System.nanoTime() - began < run.nanos) {
                long sent = System.nanoTime();
                producer.send(new ProducerRecord<>(run.topic, VALUES[0]));
                if (consumer.poll(Duration.ofSeconds(60)).count() != 1) {
                    throw new IllegalStateException("a record did not arrive");
                }
                nanos.add(System.nanoTime() - sent);
            }
        }
        nanos.sort(null);
        return "{\"p50_ms\":%s,\"p99_ms\":%s}".formatted(
                nanos.get(nanos.size() / 2) / 1e6, nanos.get(nanos.size() * 99 / 100) / 1e6);
    }

    private static String moved(long bytes, long began) {
        return "{\"bytes\":%s,\"seconds\":%s}".formatted(bytes, (System.nanoTime() - began) / 1e9);
    }

    /** The defaults are acks=all and idempotence. */
    private static KafkaProducer<byte[], byte[]> producer(Run run) {
        ByteArraySerializer bytes = new ByteArraySerializer();
        return new KafkaProducer<>(run.settings, bytes, bytes);
    }

    /** Assigned every partition, and positioned at its start. */
    private static KafkaConsumer<byte[], byte[]> consumer(Run run) {
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(run.settings, bytes, bytes);
        List<TopicPartition> partitions = consumer.partitionsFor(run.topic).stream()
                .map(found -> new TopicPartition(found.topic(), found.partition()))
                .toList();
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        partitions.forEach(consumer::position);
        return consumer;
    }
}
