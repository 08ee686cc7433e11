import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * An idempotent and a transactional Java producer, which work until standard input ends and record
 * the events of history.py.
 *
 * <p>Arguments: {@code BOOTSTRAP HISTORY_FOLDER SEED PARTITION...}.
 */
public final class Writers {
    private static volatile boolean stopping;

    private final String name;
    private final String bootstrap;
    private final List<String> partitions;
    private final PrintStream history;
    private final Random random;
    private String producerName;
    private long number;

    private interface Work {
        void run() throws InterruptedException;
    }

    public static void main(String[] arguments) throws Exception {
        start(new Writers("java-writer", arguments)::write);
        start(new Writers("java-transactor", arguments)::transact);
        System.in.readAllBytes();
        stopping = true;
    }

    private static void start(Work work) {
        new Thread(() -> {
            try {
                work.run();
            } catch (Throwable error) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        }).start();
    }

    private Writers(String name, String[] arguments) throws IOException {
        this.name = name;
        bootstrap = arguments[0];
        history = new PrintStream(new FileOutputStream(arguments[1] + "/" + name + ".jsonl", true));
        random = new Random((arguments[2] + name).hashCode());
        partitions = List.of(arguments).subList(3, arguments.length);
    }

    private void write() throws InterruptedException {
        var producer = producer(Map.of("delivery.timeout.ms", Integer.MAX_VALUE));
        while (!stopping) {
            send(producer, "");
            Thread.sleep(5);
        }
        producer.close(Duration.ofSeconds(10));
    }

    /** After any error a new producer takes the id over, which settles what was open. */
    private void transact() throws InterruptedException {
        while (!stopping) {
            var producer = producer(Map.of(
                    "transactional.id", name,
                    "transaction.timeout.ms", 20_000,
                    "delivery.timeout.ms", 15_000,
                    "max.block.ms", 10_000));
            try {
                producer.initTransactions();
                while (!stopping) {
                    runTransaction(producer);
                    Thread.sleep(20);
                }
            } catch (KafkaException | IllegalStateException error) {
                record("error", "value", error);
            } finally {
                producer.close(Duration.ZERO);
            }
        }
    }

    private void runTransaction(KafkaProducer<String, String> producer) {
        String transaction = producerName + ":" + number++;
        producer.beginTransaction();
        for (int left = random.nextInt(2, 7); left > 0; left--) {
            send(producer, transaction);
        }
        producer.flush();
        if (random.nextInt(5) == 0) {
            producer.abortTransaction();
        } else {
            record("committing", "transaction", transaction);
            producer.commitTransaction();
            record("committed", "transaction", transaction);
        }
    }

    private void send(KafkaProducer<String, String> producer, String transaction) {
        String partition = partitions.get(random.nextInt(partitions.size()));
        String value = producerName + ":" + number++;
        record("send", "partition", partition, "value", value, "transaction", transaction);
        String[] parts = partition.split("-");
        var message = new ProducerRecord<String, String>(
                parts[0], Integer.valueOf(parts[1]), null, value);
        producer.send(message, (stored, error) -> {
            if (error == null) {
                record("ack", "partition", partition, "value", value, "offset", stored.offset());
            } else {
                record(transaction.isEmpty() ? "failed" : "error", "value", error);
            }
        });
    }

    /** It asks for metadata only after an error, and so stays with a leader that is cut off. */
    private KafkaProducer<String, String> producer(Map<String, Object> own) {
        producerName = name + "." + number++;
        Map<String, Object> settings = new HashMap<>(own);
        settings.putAll(Map.of(
                "bootstrap.servers", bootstrap,
                "request.timeout.ms", 3000,
                "socket.connection.setup.timeout.ms", 2000,
                "socket.connection.setup.timeout.max.ms", 2000,
                "reconnect.backoff.max.ms", 300,
                "retry.backoff.max.ms", 300));
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private synchronized void record(String kind, Object... fields) {
        StringBuilder line = new StringBuilder("{\"time\":" + System.nanoTime() / 1e9);
        line.append(",\"client\":\"" + name + "\",\"kind\":\"" + kind + "\"");
        for (int at = 0; at < fields.length; at += 2) {
            Object value = fields[at + 1];
            String text = value.toString().replaceAll("[\"\\\\\\p{Cntrl}]", " ");
            line.append(",\"" + fields[at] + "\":" + (value instanceof Long ? text : '"' + text + '"'));
        }
        history.print(line + "}\n");
    }
}
