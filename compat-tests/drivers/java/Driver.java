import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Apache Kafka's Java client, of any release from 0.10 on. The contract is in ../README.md. */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final boolean HAS_HEADERS = Arrays.stream(ConsumerRecord.class.getMethods())
            .anyMatch(method -> method.getName().equals("headers"));

    public static void main(String[] arguments) throws Exception {
        var options = JSON.readTree(arguments[1]);
        var settings = new Properties();
        settings.put("bootstrap.servers", options.get("bootstrap").asText());
        if (arguments[0].equals("produce")) {
            produce(options, settings);
        } else {
            consume(options, settings);
        }
    }

    private static void produce(JsonNode options, Properties settings) throws Exception {
        settings.put("acks", "all");
        settings.put("compression.type", options.get("codec").asText());
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var results = new ArrayList<Future<?>>();
            var lines = JSON.readerFor(JsonNode.class).<JsonNode>readValues(System.in);
            for (var line : lines.readAll()) {
                var record = new ProducerRecord<>(
                        options.get("topic").asText(),
                        line.get("partition").asInt(),
                        line.get("timestamp").asLong(),
                        line.get("key").textValue(),
                        line.get("value").textValue());
                for (var header : line.get("headers")) {
                    record.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(UTF_8));
                }
                results.add(producer.send(record));
            }
            for (var result : results) {
                result.get();
            }
        }
    }

    private static void consume(JsonNode options, Properties settings) throws Exception {
        settings.put("group.id", options.get("group").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", "200");
        if (options.path("modern").asBoolean()) {
            settings.put("group.protocol", "consumer");
        } else {
            settings.put("session.timeout.ms", "30000");
            settings.put("heartbeat.interval.ms", "300");
        }
        if (options.get("cooperative").asBoolean()) {
            settings.put(
                    "partition.assignment.strategy",
                    "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");
        }
        if (!options.get("instance").asText().isEmpty()) {
            settings.put("group.instance.id", options.get("instance").asText());
        }
        var inputEnded = CompletableFuture.runAsync(Driver::drainInput);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(options.get("topic").asText()));
            while (!inputEnded.isDone()) {
                poll(consumer).forEach(Driver::print);
            }
        }
    }

    /** Kafka 2.0 brought the one method, and 4.0 dropped the other. */
    @SuppressWarnings("unchecked")
    private static ConsumerRecords<String, String> poll(KafkaConsumer<String, String> consumer)
            throws Exception {
        try {
            var older = KafkaConsumer.class.getMethod("poll", long.class);
            return (ConsumerRecords<String, String>) older.invoke(consumer, 100L);
        } catch (NoSuchMethodException dropped) {
            return consumer.poll(Duration.ofMillis(100));
        }
    }

    static void drainInput() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static void print(ConsumerRecord<String, String> record) {
        var line = JSON.createObjectNode()
                .put("partition", record.partition())
                .put("offset", record.offset())
                .put("timestamp", record.timestamp())
                .put("key", record.key())
                .put("value", record.value());
        var headers = line.putArray("headers");
        if (HAS_HEADERS) {
            for (var header : record.headers()) {
                headers.addArray().add(header.key()).add(new String(header.value(), UTF_8));
            }
        }
        System.out.println(line);
    }
}
