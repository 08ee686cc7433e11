import java.io.FileReader;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts orders by region and second, with Kafka Streams, until standard input ends.
 *
 * <p>The value in {@code orders} is a customer, and {@code customers} gives each one's region.
 * Every order adds one record to {@code counts}: {@code REGION@WINDOW_START}, and the count so far.
 *
 * <p>Arguments: {@code BOOTSTRAP STATE_FOLDER [PROPERTIES_FILE]}.
 */
public final class OrderCounts {
    public static void main(String[] arguments) throws Exception {
        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table("customers");
        builder.<String, String>stream("orders")
                .selectKey((order, customer) -> customer)
                .join(regions, (customer, region) -> region)
                .groupBy((customer, region) -> region)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(1), Duration.ofHours(1)))
                .count()
                .toStream()
                .map((at, count) -> KeyValue.pair(at.key() + "@" + at.window().start(), "" + count))
                .to("counts");

        Properties settings = new Properties();
        settings.putAll(Map.of(
                "bootstrap.servers", arguments[0],
                "state.dir", arguments[1],
                "application.id", "order-counts",
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Without a cache no update is merged with the next, so each can be checked.
                "statestore.cache.max.bytes", 0));
        settings.putAll(Map.of(
                "commit.interval.ms", 300,
                "repartition.purge.interval.ms", 1000,
                "transaction.timeout.ms", 60_000,
                "session.timeout.ms", 3000,
                "heartbeat.interval.ms", 300,
                "fetch.max.wait.ms", 100));
        if (arguments.length > 2) {
            try (FileReader file = new FileReader(arguments[2])) {
                settings.load(file);
            }
        }

        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.setStateListener((state, before) -> {
                if (state == KafkaStreams.State.ERROR) {
                    Runtime.getRuntime().halt(1);
                }
            });
            streams.start();
            System.in.readAllBytes();
        }
    }
}
