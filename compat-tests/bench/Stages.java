import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A pipeline of three stock share consumers. The first derives one record from each root, the
 * second two from each of those, and the third none. Each accepts its input only once its output is
 * acknowledged, whether or not it anchors that to a tree.
 *
 * <p>Each line of input is answered with one line of JSON. It is {@code fill SERVER ROOTS TOPIC}, or
 * {@code anchored|plain SERVER ROOTS STAGES TOPIC:GROUP TOPIC:GROUP TOPIC:GROUP}, which runs the
 * first STAGES. The clock runs from the first delivery to the last acceptance.
 */
public final class Stages {
    private static final String ROOT = "klamm-tree-root";
    private static final byte[] VALUE = new byte[100];
    private static final int[] CHILDREN = {1, 2, 0};
    private static final Duration PATIENCE = Duration.ofMinutes(1);

    private final AtomicLong began = new AtomicLong();
    private final AtomicLong ended = new AtomicLong();
    private final String server;
    private final boolean isAnchored;

    private Stages(String server, boolean isAnchored) {
        this.server = server;
        this.isAnchored = isAnchored;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> expectNo(error));
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            Stages stages = new Stages(words[1], words[0].equals("anchored"));
            long roots = Long.parseLong(words[2]);
            System.out.println(words[0].equals("fill")
                    ? stages.fill(words[3], roots)
                    : stages.run(roots, Integer.parseInt(words[3]), List.of(words).subList(4, 7)));
        }
    }

    private static void expectNo(Throwable error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private String fill(String topic, long roots) {
        try (var producer = producer()) {
            for (long sent = 0; sent < roots; sent++) {
                producer.send(new ProducerRecord<>(topic, VALUE), (at, error) -> expectNo(error));
            }
        }
        return "{}";
    }

    private String run(long roots, int count, List<String> stages) throws InterruptedException {
        List<Thread> threads = new ArrayList<>();
        for (long records = roots; threads.size() < count; records *= CHILDREN[threads.size() - 1]) {
            int stage = threads.size();
            long own = records;
            threads.add(new Thread(() -> work(stages, stage, own)));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        return "{\"per_second\":%s}".formatted(roots / ((ended.get() - began.get()) / 1e9));
    }

    private void work(List<String> stages, int stage, long records) {
        String[] input = stages.get(stage).split(":");
        String output = CHILDREN[stage] > 0 ? stages.get(stage + 1).split(":")[0] : null;
        Map<String, Object> settings = Map.of("bootstrap.servers", server, "group.id", input[1]);
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes); var producer = producer()) {
            consumer.subscribe(List.of(input[0]));
            for (long done = 0; done < records; ) {
                var batch = consumer.poll(PATIENCE);
                if (batch.isEmpty()) {
                    throw new IllegalStateException(input[1] + " got only " + done + " of " + records);
                }
                began.compareAndSet(0, System.nanoTime());
                for (var record : batch) {
                    for (int child = 0; child < CHILDREN[stage]; child++) {
                        Iterable<Header> headers = stage == 0 ? anchor(input[1], record) : record.headers();
                        var derived = new ProducerRecord<byte[], byte[]>(output, null, null, record.value(), headers);
                        producer.send(derived, (at, error) -> expectNo(error));
                    }
                }
                // The next poll accepts the batch.
                producer.flush();
                done += batch.count();
            }
            consumer.commitSync().values().forEach(error -> expectNo(error.orElse(null)));
            ended.accumulateAndGet(System.nanoTime(), Math::max);
        }
    }

    private List<Header> anchor(String group, ConsumerRecord<?, ?> root) {
        if (!isAnchored) {
            return List.of();
        }
        String place = root.topic() + ":" + root.partition() + ":" + root.offset();
        return List.of(new RecordHeader(ROOT, (group + ":" + place + ":" + root.deliveryCount().get()).getBytes()));
    }

    private KafkaProducer<byte[], byte[]> producer() {
        ByteArraySerializer bytes = new ByteArraySerializer();
        return new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", server), bytes, bytes);
    }
}
