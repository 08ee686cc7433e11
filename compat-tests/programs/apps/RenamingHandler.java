import java.util.HashMap;
import java.util.List;
import java.util.Map;
import kafka.consumer.BaseConsumerRecord;
import kafka.tools.MirrorMaker;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Has MirrorMaker 1 rename topics: {@code a,b;c,d} copies a to b and c to d. Others keep their names. */
public final class RenamingHandler implements MirrorMaker.MirrorMakerMessageHandler {
    private final Map<String, String> newNames = new HashMap<>();

    public RenamingHandler(String pairs) {
        for (String pair : pairs.split(";")) {
            String[] names = pair.split(",");
            if (names.length != 2) {
                throw new IllegalArgumentException("expected OLD,NEW but found " + pair);
            }
            newNames.put(names[0], names[1]);
        }
    }

    @Override
    public List<ProducerRecord<byte[], byte[]>> handle(BaseConsumerRecord record) {
        String topic = newNames.getOrDefault(record.topic(), record.topic());
        return List.of(new ProducerRecord<>(
                topic, null, record.timestamp(), record.key(), record.value(), record.headers()));
    }
}
