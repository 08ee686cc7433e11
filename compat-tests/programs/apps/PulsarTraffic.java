import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import org.apache.pulsar.client.api.*;

/** Writes rising numbers while brokers fail, and follows them with each type of consumer and a reader. */
final class PulsarTraffic {
    static final int KEYS = 16;

    final PulsarClient client;
    final AtomicInteger sent = new AtomicInteger(), answered = new AtomicInteger(), failed = new AtomicInteger();
    final Map<String, Follower> followers = new TreeMap<>();
    final Thread writer;
    volatile boolean isWriting = true;

    static final class Follower {
        final Set<Integer> got = ConcurrentHashMap.newKeySet(), confirmed = ConcurrentHashMap.newKeySet();
        final AtomicInteger overtaken = new AtomicInteger(), undone = new AtomicInteger(), repeated = new AtomicInteger();

        void note(int number) {
            overtaken.addAndGet(number >= KEYS && !got.contains(number - KEYS) ? 1 : 0);
            undone.addAndGet(confirmed.contains(number) ? 1 : 0);
            repeated.addAndGet(got.add(number) ? 0 : 1);
        }
    }

    PulsarTraffic(String url, String topic) throws Exception {
        client = PulsarClient.builder().serviceUrl(url).maxBackoffInterval(500, MILLISECONDS).listenerThreads(2).build();
        for (SubscriptionType type : SubscriptionType.values()) {
            Follower follower = followers.computeIfAbsent(type.name(), name -> new Follower());
            var builder = client.newConsumer().topic(topic).subscriptionName("java-" + type).subscriptionType(type)
                    .isAckReceiptEnabled(true).messageListener((consumer, message) -> {
                        int number = PulsarClients.number(message);
                        follower.note(number);
                        consumer.acknowledgeAsync(message).thenRun(() -> follower.confirmed.add(number));
                    });
            for (int n = 0; n < (type == SubscriptionType.Exclusive ? 1 : 2); n++) {
                builder.subscribe();
            }
        }
        Follower reader = followers.computeIfAbsent("reader", name -> new Follower());
        client.newReader().topic(topic).startMessageId(MessageId.earliest)
                .readerListener((own, message) -> reader.note(PulsarClients.number(message))).create();
        var producer = client.newProducer().topic(topic).sendTimeout(0, SECONDS).blockIfQueueFull(true)
                .maxPendingMessages(200).batchingMaxPublishDelay(5, MILLISECONDS).create();
        writer = new Thread(() -> {
            while (isWriting) {
                int number = sent.getAndIncrement();
                producer.newMessage().key("k" + number % KEYS).value(PulsarClients.bytes(number)).sendAsync()
                        .whenComplete((id, failure) -> (failure == null ? answered : failed).incrementAndGet());
                java.util.concurrent.locks.LockSupport.parkNanos(3_000_000);
            }
        });
        writer.start();
    }

    /** Until some that are sent from now on have reached everybody. */
    void awaitProgress() throws Exception {
        awaitAll(sent.get() + 3 * KEYS);
    }

    Map<String, Object> finish() throws Exception {
        isWriting = false;
        writer.join();
        await(() -> answered.get() + failed.get() == sent.get());
        awaitAll(sent.get());
        client.close();
        Map<String, Object> seen = new TreeMap<>(Map.of("sent", sent, "failed", failed));
        followers.forEach((name, it) -> seen.put(name, Map.of(
                "got", it.got.size(), "overtaken", it.overtaken, "undone", it.undone, "repeated", it.repeated)));
        return seen;
    }

    void awaitAll(int count) throws Exception {
        List<Integer> wanted = PulsarClients.range(0, count);
        for (Follower follower : followers.values()) {
            await(() -> follower.got.containsAll(wanted));
        }
    }

    void await(BooleanSupplier condition) throws Exception {
        for (long began = System.nanoTime(); !condition.getAsBoolean(); Thread.sleep(20)) {
            if (System.nanoTime() - began > SECONDS.toNanos(50)) {
                List<String> counts = new ArrayList<>(List.of("sent " + sent, "answered " + answered));
                followers.forEach((name, it) -> counts.add(name + " " + it.got.size()));
                throw new IllegalStateException("the traffic has stalled: " + counts);
            }
        }
    }
}
