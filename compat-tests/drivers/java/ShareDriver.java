import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Drives Apache Kafka's share consumer. The contract is in ../README.md. */
public final class ShareDriver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final long RENEWAL_MS = 200;
    private static final int RENEWALS = 15;

    public static void main(String[] arguments) throws Exception {
        var options = JSON.readTree(arguments[0]);
        var settings = new Properties();
        settings.put("bootstrap.servers", options.get("bootstrap").asText());
        settings.put("group.id", options.get("group").asText());
        settings.put("share.acknowledgement.mode", "explicit");
        if (options.has("user")) {
            settings.put("security.protocol", "SASL_PLAINTEXT");
            settings.put("sasl.mechanism", "PLAIN");
            settings.put(
                    "sasl.jaas.config",
                    "org.apache.kafka.common.security.plain.PlainLoginModule required username=%s password=%s;"
                            .formatted(options.get("user"), options.get("password")));
        }
        var inputEnded = CompletableFuture.runAsync(Driver::drainInput);
        var text = new StringDeserializer();
        // The client returns a renewed record from the next poll, as the same delivery.
        Map<String, Integer> renewals = new HashMap<>();
        try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(options.get("topic").asText()));
            while (!inputEnded.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var line = describe(record);
                    if (!renewals.containsKey(line)) {
                        System.out.println(line);
                    }
                    var verdict = verdict(record);
                    if (verdict == AcknowledgeType.RENEW) {
                        Thread.sleep(RENEWAL_MS);
                        if (renewals.merge(line, 1, Integer::sum) > RENEWALS) {
                            verdict = AcknowledgeType.ACCEPT;
                        }
                    }
                    consumer.acknowledge(record, verdict);
                }
                consumer.commitSync().values().forEach(error -> error.ifPresent(System.err::println));
            }
        }
    }

    private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
        var header = record.headers().lastHeader("verdicts");
        var words = (header == null ? "accept" : new String(header.value(), UTF_8)).split(",");
        var word = words[Math.min(record.deliveryCount().get(), words.length) - 1];
        return AcknowledgeType.valueOf(word.toUpperCase(Locale.ROOT));
    }

    private static String describe(ConsumerRecord<String, String> record) {
        return JSON.createObjectNode()
                .put("partition", record.partition())
                .put("offset", record.offset())
                .put("delivery", record.deliveryCount().get())
                .put("key", record.key())
                .put("value", record.value())
                .toString();
    }
}
