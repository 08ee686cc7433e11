import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs stock share consumers, a thread each, which accept every record.
 *
 * <p>Each line of input is {@code SERVER TOPIC GROUP CONSUMERS WORK_MICROS RECORDS SECONDS
 * [SETTING=VALUE]...}, and is answered with one line of JSON. The clock starts once every consumer
 * has had a record, so joining is in no figure, and stops at whichever limit comes first.
 */
public final class Shares {
    private final AtomicLong done = new AtomicLong();
    private final AtomicLong redelivered = new AtomicLong();
    private volatile boolean isOver;

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            System.out.println(new Shares().run(line.split(" ")));
        }
    }

    private String run(String[] words) throws InterruptedException {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", words[0], "group.id", words[2]));
        for (String setting : Arrays.copyOfRange(words, 7, words.length)) {
            settings.put(setting.split("=")[0], setting.split("=")[1]);
        }
        int consumers = Integer.parseInt(words[3]);
        long workNanos = Long.parseLong(words[4]) * 1000;
        long records = Long.parseLong(words[5]);
        long nanos = Duration.ofSeconds(Long.parseLong(words[6])).toNanos();

        CountDownLatch idle = new CountDownLatch(consumers);
        List<Thread> threads = new ArrayList<>();
        while (threads.size() < consumers) {
            threads.add(new Thread(() -> consume(settings, words[1], workNanos, idle)));
        }
        threads.forEach(Thread::start);
        waitFor(() -> idle.getCount() == 0 || done.get() >= records, Duration.ofMinutes(1).toNanos());
        long began = System.nanoTime();
        long before = done.get();
        if (idle.getCount() > 0) {
            throw new IllegalStateException("some consumer got no record");
        }
        waitFor(() -> done.get() >= records, nanos);
        double perSecond = (done.get() - before) / ((System.nanoTime() - began) / 1e9);
        isOver = true;
        for (Thread thread : threads) {
            thread.join();
        }
        return "{\"per_second\":%s,\"records\":%s,\"redelivered\":%s}".formatted(perSecond, done, redelivered);
    }

    private static void waitFor(BooleanSupplier condition, long nanos) throws InterruptedException {
        for (long began = System.nanoTime(); !condition.getAsBoolean() && System.nanoTime() - began < nanos; ) {
            Thread.sleep(2);
        }
    }

    private void consume(Map<String, Object> settings, String topic, long workNanos, CountDownLatch idle) {
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(topic));
            for (boolean hasBegun = false; !isOver; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    if (!hasBegun) {
                        hasBegun = true;
                        idle.countDown();
                    }
                    if (workNanos > 0) {
                        LockSupport.parkNanos(workNanos);
                    }
                    (record.deliveryCount().get() == 1 ? done : redelivered).incrementAndGet();
                }
            }
        }
    }
}
