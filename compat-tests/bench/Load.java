import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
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
    private static final int HOUR_MS = 3_600_000;
    private static final int TRANSACTIONAL_PRODUCERS = 8;
    private static final int RECORDS_PER_TRANSACTION = 4;
    private static final long NANOS_BETWEEN_PACED_RECORDS = 100_000;

    private record Run(String topic, long records, long nanos, Map<String, Object> settings) {
        Run with(String setting, Object value) {
            Map<String, Object> more = new HashMap<>(settings);
            more.put(setting, value);
            return new Run(topic, records, nanos, more);
        }

        /** Removes a setting that is not the client's. One that is missing is boundless. */
        long takeNumber(String setting) {
            Object value = settings.remove(setting);
            return value == null ? Long.MAX_VALUE : Long.parseLong((String) value);
        }
    }

    public static void main(String[] arguments) throws Exception {
        // The threads of a failed run would otherwise keep the process, and its caller, waiting.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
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
                case "transact" -> transact(run);
                case "outage" -> outage(run);
                default -> throw new IllegalArgumentException(line);
            });
        }
    }

    private static byte[][] read(String file) throws Exception {
        byte[] all = Files.readAllBytes(Path.of(file));
        byte[][] values = new byte[all.length / RECORD_BYTES][];
        Arrays.setAll(values, n -> Arrays.copyOfRange(all, n * RECORD_BYTES, (n + 1) * RECORD_BYTES));
        return values;
    }

    /**
     * The settings {@code keys} and {@code delay.every} bound the keys, and delay some records.
     * {@code values} names a file of the values to send in turn.
     */
    private static String produce(Run run, boolean keyed) throws Exception {
        long keys = run.takeNumber("keys");
        long delayEvery = run.takeNumber("delay.every");
        byte[][] values = run.settings.remove("values") instanceof String file ? read(file) : VALUES;
        Random delays = new Random(1);
        AtomicReference<Exception> failure = new AtomicReference<>();
        Callback check = (metadata, error) -> failure.compareAndSet(null, error);
        try (KafkaProducer<byte[], byte[]> producer = producer(run)) {
            producer.send(new ProducerRecord<>(run.topic, values[0])).get();
            long began = System.nanoTime();
            long sent = 0;
            for (; sent < run.records && System.nanoTime() - began < run.nanos; sent++) {
                byte[] key = keyed ? Long.toString(sent % keys).getBytes() : null;
                byte[] value = values[(int) (sent % values.length)];
                ProducerRecord<byte[], byte[]> record = new ProducerRecord<>(run.topic, key, value);
                if ((sent + 1) % delayEvery == 0) {
                    long due = System.currentTimeMillis() + HOUR_MS + delays.nextInt(HOUR_MS);
                    record.headers().add("klamm-deliver-at", Long.toString(due).getBytes());
                }
                producer.send(record, check);
            }
            producer.flush();
            if (failure.get() != null) {
                throw failure.get();
            }
            return moved(sent * RECORD_BYTES, began);
        }
    }

    /**
     * Writes to each partition in turn at a fixed pace. When the run's time is up it kills the
     * process {@code victim}, if there is one, and gives the time until every partition has
     * acknowledged a record that was sent after that.
     */
    private static String outage(Run run) throws Exception {
        Object victim = run.settings.remove("victim");
        AtomicReference<Exception> failure = new AtomicReference<>();
        try (KafkaProducer<byte[], byte[]> producer = producer(run)) {
            int partitions = producer.partitionsFor(run.topic).size();
            for (int partition = 0; partition < partitions; partition++) {
                producer.send(new ProducerRecord<>(run.topic, partition, null, VALUES[0]));
            }
            producer.flush();
            CountDownLatch resumed = new CountDownLatch(partitions);
            long began = System.nanoTime();
            long killed = 0;
            long sentSinceKill = 0;
            for (long sent = 0; resumed.getCount() > 0 && failure.get() == null; sent++) {
                LockSupport.parkNanos(began + sent * NANOS_BETWEEN_PACED_RECORDS - System.nanoTime());
                if (killed == 0 && System.nanoTime() - began > run.nanos) {
                    if (victim != null) {
                        ProcessHandle.of(Long.parseLong((String) victim)).get().destroyForcibly();
                    }
                    killed = System.nanoTime();
                }
                boolean isFirstSinceKill = killed != 0 && sentSinceKill++ < partitions;
                int partition = (int) (sent % partitions);
                byte[] value = VALUES[(int) (sent % VALUES.length)];
                producer.send(new ProducerRecord<>(run.topic, partition, null, value), (at, error) -> {
                    failure.compareAndSet(null, error);
                    if (isFirstSinceKill) {
                        resumed.countDown();
                    }
                });
            }
            double seconds = (System.nanoTime() - killed) / 1e9;
            producer.flush();
            if (failure.get() != null) {
                throw failure.get();
            }
            return "{\"seconds\":%s}".formatted(seconds);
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

    /** Several producers, each committing one small transaction after another. */
    private static String transact(Run run) throws Exception {
        List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
        for (int number = 0; number < TRANSACTIONAL_PRODUCERS; number++) {
            producers.add(producer(run.with("transactional.id", run.topic + "-" + number)));
            producers.get(number).initTransactions();
            producers.get(number).partitionsFor(run.topic);
        }
        ExecutorService threads = Executors.newFixedThreadPool(producers.size());
        long began = System.nanoTime();
        List<Callable<List<Long>>> tasks = new ArrayList<>();
        producers.forEach(producer -> tasks.add(() -> commitRepeatedly(run, producer, began)));
        List<Long> nanos = new ArrayList<>();
        for (Future<List<Long>> commits : threads.invokeAll(tasks)) {
            nanos.addAll(commits.get());
        }
        double seconds = (System.nanoTime() - began) / 1e9;
        threads.shutdown();
        producers.forEach(KafkaProducer::close);
        expectCommitted(run, (long) nanos.size() * RECORDS_PER_TRANSACTION);
        return "{\"per_second\":%s,\"seconds\":%s,%s}".formatted(
                nanos.size() / seconds, seconds, percentiles(nanos));
    }

    /** Times the flush and the commit. Each record goes to a partition of its own. */
    private static List<Long> commitRepeatedly(
            Run run, KafkaProducer<byte[], byte[]> producer, long began) {
        int partitions = producer.partitionsFor(run.topic).size();
        List<Long> nanos = new ArrayList<>();
        long share = run.records / TRANSACTIONAL_PRODUCERS;
        int sent = 0;
        while (sent < share && System.nanoTime() - began < run.nanos) {
            producer.beginTransaction();
            for (int end = sent + RECORDS_PER_TRANSACTION; sent < end; sent++) {
                byte[] value = VALUES[sent % VALUES.length];
                producer.send(new ProducerRecord<>(run.topic, sent % partitions, null, value));
            }
            long committing = System.nanoTime();
            // Without this the client's EndTxn can, rarely, overtake the transaction's records.
            producer.flush();
            producer.commitTransaction();
            nanos.add(System.nanoTime() - committing);
        }
        return nanos;
    }

    /** A commit counts only if its records can then be read. */
    private static void expectCommitted(Run run, long records) {
        try (var consumer = consumer(run.with("isolation.level", "read_committed"))) {
            long found = 0;
            for (int more = 1; found < records && more > 0; found += more) {
                more = consumer.poll(Duration.ofSeconds(10)).count();
            }
            if (found != records) {
                throw new IllegalStateException(found + " records were read, of " + records);
            }
        }
    }

    private static String percentiles(List<Long> nanos) {
        nanos.sort(null);
        return "\"p50_ms\":%s,\"p99_ms\":%s".formatted(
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
