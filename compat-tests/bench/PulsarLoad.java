import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.pulsar.client.api.*;

/**
 * Pulsar's Java client, with its defaults but for a producer that waits when its queue is full.
 *
 * <p>A line is {@code URL TOPIC MESSAGES PRODUCER CONSUMER}. The producer is {@code batched},
 * {@code single} or {@code -}, and the consumer a type of subscription or {@code -}. The subscriptions
 * are made with the topic, so that Pulsar keeps the messages for them.
 */
public final class PulsarLoad {
    static final int MESSAGE_BYTES = 1024, SHARERS = 4;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            try (PulsarClient client = PulsarClient.builder().serviceUrl(words[0]).build()) {
                int count = Integer.parseInt(words[2]);
                double seconds = run(client, words[1], count, words[3], words[4]);
                System.out.println("{\"per_second\": " + count / seconds + "}");
            }
        }
    }

    static double run(PulsarClient client, String topic, int count, String writing, String reading) throws Exception {
        Producer<byte[]> producer = null;
        if (!writing.equals("-")) {
            if (reading.equals("-")) {
                consumer(client, topic, "Exclusive").subscribe().close();
                consumer(client, topic, "Shared").subscribe().close();
            }
            producer = client.newProducer().topic(topic).enableBatching(writing.equals("batched")).blockIfQueueFull(true).create();
        }
        var received = new CountDownLatch(reading.equals("-") ? 0 : count);
        List<Consumer<byte[]>> consumers = new ArrayList<>();
        for (int n = 0; n < (reading.equals("-") ? 0 : reading.equals("Shared") ? SHARERS : 1); n++) {
            consumers.add(consumer(client, topic, reading).startPaused(true).messageListener((own, message) -> {
                own.acknowledgeAsync(message);
                received.countDown();
            }).subscribe());
        }
        long began = System.nanoTime();
        consumers.forEach(Consumer::resume);
        if (producer != null) {
            produce(producer, count);
        }
        if (!received.await(300, SECONDS)) {
            throw new IllegalStateException(received.getCount() + " messages have not come");
        }
        for (Consumer<byte[]> consumer : consumers) {
            consumer.close();
        }
        return (System.nanoTime() - began) / 1e9;
    }

    static void produce(Producer<byte[]> producer, int count) throws Exception {
        byte[] value = new byte[MESSAGE_BYTES];
        new Random(1).nextBytes(value);
        var answered = new CountDownLatch(count);
        var failure = new AtomicReference<Throwable>();
        for (int n = 0; n < count; n++) {
            producer.sendAsync(value).whenComplete((id, cause) -> {
                failure.compareAndSet(null, cause);
                answered.countDown();
            });
        }
        answered.await();
        if (failure.get() != null) {
            throw new IllegalStateException(failure.get());
        }
    }

    static ConsumerBuilder<byte[]> consumer(PulsarClient client, String topic, String type) {
        return client.newConsumer().topic(topic).subscriptionName(type).subscriptionType(SubscriptionType.valueOf(type));
    }
}
