import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeoutException;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.RetentionPolicies;

/**
 * Scenes for Pulsar's Java clients. Each line of input is a scene's name, a service URL, a topic and
 * further arguments, with tabs between them, and is answered by a line of JSON with what was seen.
 */
public final class PulsarClients {
    static final int PATIENCE_SECONDS = 30;
    static PulsarTraffic traffic;

    final String url;
    final String topic;
    final String[] more;
    final PulsarClient client;
    final Map<String, Object> seen = new LinkedHashMap<>();

    PulsarClients(String[] words) throws Exception {
        url = words[1];
        topic = words[2];
        more = Arrays.copyOfRange(words, 3, words.length);
        client = PulsarClient.builder().serviceUrl(url).build();
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            var scene = new PulsarClients(words);
            var playing = new FutureTask<>(() -> PulsarClients.class.getDeclaredMethod(words[0]).invoke(scene));
            new Thread(playing).start();
            try {
                playing.get(PATIENCE_SECONDS + 25, SECONDS);
            } catch (ExecutionException | TimeoutException failure) {
                playing.cancel(true);
                var trace = new StringWriter();
                failure.printStackTrace(new PrintWriter(trace));
                scene.seen.put("failure", trace + "after " + scene.seen);
            }
            System.out.println(new ObjectMapper().writeValueAsString(scene.seen));
            scene.client.closeAsync();
        }
    }

    void codecs() throws Exception {
        Consumer<byte[]> consumer = consumer("Exclusive").subscribe();
        for (CompressionType codec : CompressionType.values()) {
            var producer = client.newProducer().topic(topic).compressionType(codec).compressionMinMsgBodySize(1).create();
            producer.newMessage().key("k").property("a", "b").eventTime(7).value(bytes("x".repeat(300))).sendAsync();
            producer.newMessage().keyBytes(new byte[] {-1, 0}).value(null).sendAsync();
            producer.flush();
            Message<byte[]> full = next(consumer), bare = next(consumer);
            seen.put(codec.name(), Arrays.asList(
                    full.getKey(), full.getProperties(), full.getEventTime(), full.getData().length,
                    Arrays.toString(bare.getKeyBytes()), bare.getValue(), bare.getEventTime()));
        }
    }

    /** Two consumers of a type, of which the first then leaves with one message unacknowledged. */
    void twoConsumers() throws Exception {
        List<String> events = new CopyOnWriteArrayList<>();
        ConsumerEventListener listener = new ConsumerEventListener() {
            public void becameActive(Consumer<?> consumer, int partition) {
                events.add(consumer.getConsumerName());
            }

            public void becameInactive(Consumer<?> consumer, int partition) {}
        };
        var builder = consumer(more[0]).isAckReceiptEnabled(true).acknowledgmentGroupTime(0, SECONDS);
        if (more[0].equals("Failover")) {
            builder.consumerEventListener(listener);
        }
        Consumer<byte[]> first = builder.clone().consumerName("a").subscribe(), second = null;
        try {
            second = builder.clone().consumerName("b").subscribe();
        } catch (PulsarClientException refusal) {
            seen.put("refusal", refusal.getClass().getSimpleName());
        }
        var producer = client.newProducer().topic(topic).enableBatching(false).create();
        for (int n = 0; n < 60; n++) {
            producer.newMessage().key("k" + n % 20).value(bytes(n)).send();
        }
        List<Integer> ofFirst = new ArrayList<>(), ofSecond = new ArrayList<>();
        for (Message<byte[]> message; ofFirst.size() + ofSecond.size() < 60; ) {
            if ((message = first.receive(5, MILLISECONDS)) != null) {
                ofFirst.add(number(message));
                if (ofFirst.size() > 1) {
                    first.acknowledge(message);
                }
            } else if (second != null && (message = second.receive(5, MILLISECONDS)) != null) {
                ofSecond.add(number(message));
                second.acknowledge(message);
            }
        }
        first.close();
        second = second != null ? second : builder.subscribe();
        seen.putAll(Map.of("first", ofFirst, "second", ofSecond, "left", number(next(second))));
        while (more[0].equals("Failover") && !events.contains("b")) {
            Thread.sleep(10);
        }
        seen.put("active", events.stream().distinct().toList());
    }

    /** With the defaults: the dead-letter topic is named by the client, and retries have a topic too. */
    void deadLetters() throws Exception {
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(2).initialSubscriptionName("kept").build();
        Consumer<String> consumer = client.newConsumer(Schema.STRING).topic(topic).subscriptionName("s")
                .subscriptionType(SubscriptionType.Shared).deadLetterPolicy(policy).enableRetry(true)
                .negativeAckRedeliveryDelay(10, MILLISECONDS).subscribe();
        var producer = client.newProducer(Schema.STRING).topic(topic).create();
        producer.send("poison");
        List<Integer> counts = new ArrayList<>();
        for (int n = 0; n < 3; n++) {
            Message<String> message = next(consumer);
            counts.add(message.getRedeliveryCount());
            consumer.negativeAcknowledge(message);
        }
        seen.put("counts", counts);
        // It has gone through the topic for retries, or straight to the last one.
        producer.send("slow");
        Message<String> slow;
        while (!(slow = next(consumer)).getValue().equals("slow")) {
            consumer.negativeAcknowledge(slow);
        }
        consumer.reconsumeLater(slow, 200, MILLISECONDS);
        while (!(slow = next(consumer)).getValue().equals("slow")) {
            consumer.negativeAcknowledge(slow);
        }
        seen.put("retried", slow.getTopicName().replace(topic, "T"));
        var dead = client.newConsumer(Schema.STRING).topic(topic + "-s-DLQ").subscriptionName("kept").subscribe();
        Message<String> letter;
        while ((letter = dead.receive(10, MILLISECONDS)) == null) {
            Message<String> again = consumer.receive(10, MILLISECONDS);
            if (again != null) {
                consumer.negativeAcknowledge(again);
            }
        }
        seen.put("dead", letter.getValue());
    }

    /** Each batch is too large to be stored together with another. */
    void batchesByKey() throws Exception {
        Consumer<byte[]> consumer = consumer("Shared").subscribe();
        var producer = client.newProducer().topic(topic).batcherBuilder(BatcherBuilder.KEY_BASED)
                .batchingMaxBytes(2 << 20).batchingMaxPublishDelay(60, SECONDS).create();
        for (int n = 0; n < 5; n++) {
            producer.newMessage().key("abbaa".substring(n, n + 1)).property("p", "x".repeat(150_000)).value(bytes(n)).sendAsync();
        }
        producer.flush();
        seen.put("numbers", take(consumer, 5));
    }

    /** Nothing is on its way meanwhile: this client can let one such message slip into its emptied queue. */
    void rewinding() throws Exception {
        Consumer<byte[]> consumer = consumer("Exclusive").subscribe();
        sendBatched(40);
        for (int round = 0; round < 5; round++) {
            seen.put("round " + round, take(consumer, 40).equals(range(0, 40)));
            consumer.redeliverUnacknowledgedMessages();
        }
    }

    void seeking() throws Exception {
        Consumer<byte[]> consumer = consumer("Exclusive").startMessageIdInclusive().subscribe();
        List<MessageId> ids = sendBatched(100);
        long time = next(consumer).getPublishTime();
        take(consumer, 70);
        MessageId own = next(consumer).getMessageId();
        consumer.seek(ids.get(70));
        seen.put("by a producer's id", number(next(consumer)));
        consumer.seek(time);
        seen.put("by time", number(next(consumer)));
        consumer.seek(own);
        seen.put("by a consumer's id", number(next(consumer)));

        var reader = client.newReader().topic(topic);
        seen.put("after a consumer's id", read(reader.clone().startMessageId(own).create()).get(0));
        seen.put("after a producer's id", read(reader.clone().startMessageId(ids.get(70)).create()).get(0));
        seen.put("last", read(reader.clone().startMessageId(MessageId.latest).startMessageIdInclusive().create()));
        Reader<byte[]> recent = reader.clone().startMessageFromRollbackDuration(60, SECONDS).create();
        seen.put("recent", read(recent).size());
        Reader<byte[]> inclusive = reader.clone().startMessageId(MessageId.earliest).startMessageIdInclusive().create();
        inclusive.seek(ids.get(70));
        seen.put("a reader by a producer's id", read(inclusive).get(0));
        recent.seek(System.currentTimeMillis() + 60_000);
        seen.put("future", read(recent));
    }

    void patterns() throws Exception {
        send(topic + "-old", "old");
        Consumer<byte[]> consumer = client.newConsumer().topicsPattern("public/default/" + topic + "-.*").subscriptionName("s")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .patternAutoDiscoveryPeriod(1, SECONDS).subscribe();
        seen.put("first", new String(next(consumer).getData()));
        send(topic + "-new", "new");
        seen.put("second", new String(next(consumer).getData()));
        consumer.unsubscribe();
    }

    void table() throws Exception {
        var producer = client.newProducer(Schema.STRING).topic(topic).create();
        TableView<String> live = client.newTableView(Schema.STRING).topic("persistent://public/default/" + topic).create();
        for (String[] pair : new String[][] {{"a", "1"}, {"b", "2"}, {"a", "3"}, {"b", null}}) {
            producer.newMessage().key(pair[0]).value(pair[1]).send();
        }
        live.refresh();
        live.forEach(seen::put);
    }

    public static final class Point {
        public int x;
    }

    void extras() throws Exception {
        var producers = client.newProducer().topic(topic);
        var producer = producers.clone().create();
        attempt("exclusive producer", () -> client.newProducer().topic(topic + "-e").accessMode(ProducerAccessMode.Exclusive).create());
        attempt("priority", () -> consumer("Shared").subscriptionName("p").priorityLevel(1).subscribe());
        attempt("sticky", () -> consumer("Key_Shared").subscriptionName("k")
                .keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(0, 9))).subscribe());
        attempt("replicated", () -> consumer("Shared").subscriptionName("r").replicateSubscriptionState(true).subscribe());
        attempt("properties", () -> consumer("Shared").subscriptionName("q").subscriptionProperties(Map.of("a", "b")).subscribe());
        attempt("local only", () -> producer.newMessage().disableReplication().value(bytes(1)).send());
        attempt("avro", () -> client.newProducer(Schema.AVRO(Point.class)).topic(topic + "-avro").create());
        attempt("json", () -> client.newProducer(Schema.JSON(Point.class)).topic(topic + "-json").create().send(new Point()));
        attempt("colon in a name", () -> client.newProducer().topic(topic + ":x").create());
        attempt("both domains", () -> client.newProducer().topic("non-persistent://public/default/" + topic).create());
        attempt("two mebibytes", () -> producer.send(new byte[2 << 20]));
        attempt("afterwards", () -> producer.send(bytes(1)));
    }

    void transactions() throws Exception {
        attempt("client", () -> PulsarClient.builder().serviceUrl(url).enableTransaction(true).build());
    }

    /** Arguments: the file of the authority, and for each login a plugin's class and its parameters. */
    void logins() throws Exception {
        for (int at = 1; at < more.length; at += 2) {
            var builder = PulsarClient.builder().serviceUrl(url).tlsTrustCertsFilePath(more[0]).enableTlsHostnameVerification(true);
            builder.authentication("org.apache.pulsar.client.impl.auth." + more[at], more[at + 1]).operationTimeout(2, SECONDS);
            PulsarClient own = builder.build();
            attempt("" + at / 2, () -> own.newProducer().topic(topic).create().send(bytes(1)));
            own.closeAsync();
        }
    }

    /** Argument: a number of messages. */
    void produce() throws Exception {
        sendBatched(Integer.parseInt(more[0]));
    }

    /** Arguments: a type, and a number of messages. It stays subscribed. */
    void consume() throws Exception {
        Consumer<byte[]> consumer = consumer(more[0]).subscribe();
        List<Object> got = new ArrayList<>();
        for (int n = 0; n < Integer.parseInt(more[1]); n++) {
            Message<byte[]> message = next(consumer);
            got.add(Arrays.asList(new String(message.getData()), message.getReplicatedFrom()));
            consumer.acknowledge(message);
        }
        consumer.close();
        seen.put("messages", got);
    }

    void beginTraffic() throws Exception {
        traffic = new PulsarTraffic(url, topic);
    }

    void awaitTraffic() throws Exception {
        traffic.awaitProgress();
    }

    void endTraffic() throws Exception {
        seen.putAll(traffic.finish());
    }

    /** Argument: the URL for administrators. */
    void administration() throws Exception {
        try (PulsarAdmin admin = PulsarAdmin.builder().serviceHttpUrl(more[0]).build()) {
            String namespace = "public/" + topic, plain = "persistent://" + namespace + "/plain";
            String wide = "persistent://" + namespace + "/wide", fleeting = "non-persistent://" + namespace + "/fleeting";
            admin.namespaces().createNamespace(namespace);
            admin.namespaces().setDeduplicationStatus(namespace, true);
            seen.put("deduplication", admin.namespaces().getDeduplicationStatus(namespace));
            seen.put("clusters", admin.namespaces().getNamespaceReplicationClusters(namespace).size());
            var topics = admin.topics();
            topics.createNonPartitionedTopic(plain);
            topics.createPartitionedTopic(wide, 1);
            topics.createPartitionedTopic(fleeting, 2);
            attempt("twice", () -> { topics.createPartitionedTopic(wide, 1); return null; });
            seen.put("partitions", List.of(topics.getPartitionedTopicMetadata(plain).partitions, topics.getPartitionedTopicMetadata(wide).partitions));
            topics.updatePartitionedTopic(wide, 2);
            seen.put("topics", local(topics.getList(namespace, org.apache.pulsar.common.naming.TopicDomain.persistent)));
            seen.put("partitioned", local(topics.getPartitionedTopicList(namespace)));

            var policies = admin.topicPolicies();
            seen.put("no retention", policies.getRetention(plain));
            policies.setRetention(plain, new RetentionPolicies(5, 7));
            policies.setMessageTTL(plain, 600);
            policies.setDeduplicationStatus(plain, false);
            seen.put("policies", List.of(policies.getRetention(plain).getRetentionSizeInMB(), policies.getMessageTTL(plain), policies.getDeduplicationStatus(plain)));
            policies.removeDeduplicationStatus(plain);
            seen.put("inherited", Arrays.asList(policies.getDeduplicationStatus(plain), policies.getDeduplicationStatus(plain, true)));

            String name = "a b+c";
            topics.createSubscription(plain, name, MessageId.earliest);
            topics.createSubscription(wide, name, MessageId.latest);
            attempt("subscribed twice", () -> { topics.createSubscription(plain, name, MessageId.latest); return null; });
            List<MessageId> ids = new ArrayList<>();
            var producer = client.newProducer().topic(plain).enableBatching(false).create();
            for (int n = 0; n < 5; n++) {
                ids.add(producer.send(bytes(n)));
                send(wide + "-partition-" + n % 2, "x");
            }
            seen.put("subscriptions", topics.getSubscriptions(wide));
            seen.put("is last", topics.getLastMessageId(plain).equals(ids.get(4)));
            var whole = topics.getPartitionedStats(wide, true);
            seen.put("wide backlog", List.of(whole.getSubscriptions().get(name).getMsgBacklog(), whole.getPartitions().size()));
            seen.put("fleeting", topics.getPartitionedStats(fleeting, false).getMetadata().partitions);
            List<Long> backlogs = new ArrayList<>();
            Callable<?> note = () -> backlogs.add(topics.getStats(plain, true).getSubscriptions().get(name).getMsgBacklog());
            note.call();
            topics.resetCursor(plain, name, ids.get(3));
            note.call();
            topics.resetCursor(plain, name, ids.get(3), true);
            note.call();
            topics.skipAllMessages(plain, name);
            note.call();
            seen.put("backlogs", backlogs);

            Consumer<byte[]> consumer = client.newConsumer().topic(plain).subscriptionName(name).consumerName("c")
                    .subscriptionType(SubscriptionType.Failover).subscribe();
            var stats = topics.getStats(plain).getSubscriptions().get(name);
            seen.put("consumer", List.of(stats.getType(), stats.getActiveConsumerName(), stats.getConsumers().size()));
            topics.resetCursor(plain, name, 1);
            seen.put("after a reset", take(consumer, 5));
            attempt("busy subscription", () -> { topics.deleteSubscription(plain, name); return null; });
            attempt("busy topic", () -> { topics.delete(plain); return null; });
            consumer.close();
            producer.close();
            topics.deleteSubscription(plain, name);
            attempt("no subscription", () -> { topics.deleteSubscription(plain, name); return null; });
            seen.put("left", List.of(topics.getSubscriptions(plain), topics.getSubscriptions(wide)));
            topics.delete(plain);
            topics.deletePartitionedTopic(wide, true);
            attempt("no topic", () -> topics.getStats(plain));
        }
    }

    static List<String> local(List<String> topics) {
        return topics.stream().map(it -> it.substring(it.lastIndexOf('/') + 1)).sorted().toList();
    }

    void attempt(String label, Callable<?> step) {
        try {
            step.call();
            seen.put(label, "done");
        } catch (PulsarAdminException refusal) {
            seen.put(label, refusal.getStatusCode());
        } catch (Exception refusal) {
            seen.put(label, refusal.getClass().getSimpleName() + " " + refusal.getMessage());
        }
    }

    ConsumerBuilder<byte[]> consumer(String type) {
        return client.newConsumer().topic(topic).subscriptionName("s").subscriptionType(SubscriptionType.valueOf(type))
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
    }

    void send(String to, String value) throws Exception {
        try (var producer = client.newProducer().topic(to).create()) {
            producer.send(bytes(value));
        }
    }

    /** In batches of 100. */
    List<MessageId> sendBatched(int count) throws Exception {
        var producer = client.newProducer().topic(topic).batchingMaxMessages(100).batchingMaxPublishDelay(60, SECONDS).create();
        var sends = range(0, count).stream().map(n -> producer.sendAsync(bytes(n))).toList();
        producer.flush();
        return sends.stream().map(CompletableFuture::join).toList();
    }

    static <T> Message<T> next(Consumer<T> consumer) throws Exception {
        Message<T> message = consumer.receive(PATIENCE_SECONDS, SECONDS);
        if (message == null) {
            throw new IllegalStateException("no message has come");
        }
        return message;
    }

    static List<Integer> take(Consumer<byte[]> consumer, int count) throws Exception {
        List<Integer> numbers = new ArrayList<>();
        while (numbers.size() < count) {
            numbers.add(number(next(consumer)));
        }
        return numbers;
    }

    static List<Integer> read(Reader<byte[]> reader) throws Exception {
        List<Integer> numbers = new ArrayList<>();
        while (reader.hasMessageAvailable()) {
            numbers.add(number(reader.readNext(PATIENCE_SECONDS, SECONDS)));
        }
        return numbers;
    }

    static List<Integer> range(int first, int end) {
        return java.util.stream.IntStream.range(first, end).boxed().toList();
    }

    static int number(Message<byte[]> message) {
        return Integer.parseInt(new String(message.getData(), UTF_8));
    }

    static byte[] bytes(Object value) {
        return value.toString().getBytes(UTF_8);
    }
}
