import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Logs in with Apache Kafka's Java client. The contract is in ../README.md. */
public final class Logins {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String SECURITY = "org.apache.kafka.common.security.";

    public static void main(String[] arguments) throws Exception {
        for (var visit : JSON.readTree(System.in)) {
            new Thread(() -> report(visit)).start();
        }
    }

    private static void report(JsonNode visit) {
        var line = JSON.createObjectNode().put("topic", visit.get("topic").asText());
        try {
            line.put("read", writeAndRead(visit));
        } catch (Exception error) {
            line.put("error", error.toString());
        }
        System.out.println(line);
    }

    private static String writeAndRead(JsonNode visit) throws Exception {
        var partition = new TopicPartition(visit.get("topic").asText(), 0);
        var record = new ProducerRecord<String, String>(partition.topic(), partition.topic());
        var settings = settings(visit);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (var left = visit.get("records").asInt(); left > 0; left--) {
                producer.send(record).get();
                Thread.sleep(100);
            }
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            return consumer.poll(Duration.ofSeconds(60)).iterator().next().value();
        }
    }

    private static Properties settings(JsonNode visit) {
        var settings = new Properties();
        settings.put("bootstrap.servers", visit.get("bootstrap").asText());
        settings.put("security.protocol", visit.get("protocol").asText());
        settings.put("fetch.max.wait.ms", "10");
        settings.put("ssl.truststore.type", "PEM");
        settings.put("ssl.truststore.location", visit.get("authority").asText());
        if (!visit.get("identity").asText().isEmpty()) {
            settings.put("ssl.keystore.type", "PEM");
            settings.put("ssl.keystore.location", visit.get("identity").asText());
        }
        var mechanism = visit.get("mechanism").asText();
        var module = mechanism.equals("PLAIN") ? "plain.Plain" : "scram.Scram";
        var entry = "%s%sLoginModule required username=%s password=%s;";
        if (mechanism.equals("OAUTHBEARER")) {
            module = "oauthbearer.OAuthBearer";
            entry = "%s%sLoginModule required clientId=%s clientSecret=%s;";
            var issuer = visit.get("issuer").asText();
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", issuer);
            settings.put("sasl.oauthbearer.token.endpoint.url", issuer);
            settings.put("sasl.login.callback.handler.class", SECURITY + module + "LoginCallbackHandler");
        }
        if (!mechanism.isEmpty()) {
            settings.put("sasl.mechanism", mechanism);
            settings.put("sasl.jaas.config", entry.formatted(SECURITY, module, visit.get("user"), visit.get("password")));
        }
        return settings;
    }
}
