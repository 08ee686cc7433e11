import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import java.util.zip.CRC32C;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes records that compress as an application's do, and sums up a topic to compare it with a copy.
 *
 * <p>Each line of input is {@code fill|digest SERVER TOPIC RECORDS}, and is answered with one line
 * of JSON.
 */
public final class Events {
    private static final int RECORD_BYTES = 1024;
    /** Far more than a batch holds, so that the codec never meets a record twice. */
    private static final int DISTINCT_ORDERS = 50_000;
    private static final List<String> STATES = List.of("placed", "paid", "packed", "shipped");
    private static final List<String> COUNTRIES = List.of("AT", "BR", "DE", "FR", "IN", "JP", "US");

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        try {
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                long records = Long.parseLong(words[3]);
                System.out.println(switch (words[0]) {
                    case "fill" -> fill(words[1], words[2], records);
                    case "digest" -> digest(words[1], words[2], records);
                    default -> throw new IllegalArgumentException(line);
                });
            }
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    /** JSON with fixed field names, random ids and numbers, and words from short lists. */
    private static byte[] order(Random random) {
        StringBuilder text = new StringBuilder(
                "{\"order\":\"%s\",\"customer\":%d,\"state\":\"%s\",\"country\":\"%s\",\"items\":[".formatted(
                        new UUID(random.nextLong(), random.nextLong()),
                        random.nextInt(10_000_000),
                        STATES.get(random.nextInt(STATES.size())),
                        COUNTRIES.get(random.nextInt(COUNTRIES.size()))));
        for (String comma = ""; text.length() < RECORD_BYTES - 50; comma = ",") {
            text.append(comma).append(
                    "{\"article\":\"A-%06d\",\"quantity\":%d,\"cents\":%d,\"warehouse\":\"%s-%d\",\"gift\":%b}".formatted(
                            random.nextInt(200_000),
                            1 + random.nextInt(5),
                            random.nextInt(50_000),
                            COUNTRIES.get(random.nextInt(COUNTRIES.size())),
                            random.nextInt(4),
                            random.nextInt(10) == 0));
        }
        return text.append("]}").toString().getBytes();
    }

    private static String fill(String server, String topic, long records) throws Exception {
        Random random = new Random(1);
        List<byte[]> orders = Stream.generate(() -> order(random)).limit(DISTINCT_ORDERS).toList();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", server, "compression.type", "lz4", "batch.size", 65_536, "linger.ms", 100);
        AtomicReference<Exception> failure = new AtomicReference<>();
        ByteArraySerializer plain = new ByteArraySerializer();
        long bytes = 0;
        try (KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(settings, plain, plain)) {
            for (long sent = 0; sent < records; sent++) {
                byte[] value = orders.get((int) (sent % DISTINCT_ORDERS));
                bytes += value.length;
                producer.send(
                        new ProducerRecord<>(topic, Long.toString(sent).getBytes(), value),
                        (at, error) -> failure.compareAndSet(null, error));
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
        return "{\"bytes\":%d}".formatted(bytes);
    }

    /** A checksum of each partition's keys and values, in their order. */
    private static String digest(String server, String topic, long records) {
        Map<String, Object> settings = Map.of("bootstrap.servers", server, "receive.buffer.bytes", -1);
        ByteArrayDeserializer plain = new ByteArrayDeserializer();
        try (KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(settings, plain, plain)) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(found -> new TopicPartition(topic, found.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            List<CRC32C> sums = Stream.generate(CRC32C::new).limit(partitions.size()).toList();
            for (long read = 0; read < records; ) {
                ConsumerRecords<byte[], byte[]> more = consumer.poll(Duration.ofSeconds(60));
                if (more.isEmpty()) {
                    throw new IllegalStateException(read + " records were read, of " + records);
                }
                for (ConsumerRecord<byte[], byte[]> record : more) {
                    sums.get(record.partition()).update(record.key());
                    sums.get(record.partition()).update(record.value());
                }
                read += more.count();
            }
            return IntStream.range(0, sums.size())
                    .mapToObj(index -> "\"%d\":%d".formatted(index, sums.get(index).getValue()))
                    .collect(Collectors.joining(",", "{", "}"));
        }
    }
}
