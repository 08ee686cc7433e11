import java.util.HashMap;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CountDownLatch;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Numbers each word's occurrences, from {@code words} to {@code numbered}, in a Flink MiniCluster.
 *
 * <p>After a line on standard input, a task stops for good between the two phases of its next
 * commit, and prints that checkpoint's number. Only a restored job can then commit the records.
 *
 * <p>Arguments: {@code BOOTSTRAP CHECKPOINT_FOLDER [CHECKPOINT_TO_RESTORE]}.
 */
public final class NumberingJob {
    private static volatile boolean stopBeforeCommit;

    public static void main(String[] arguments) throws Exception {
        KafkaSource<String> source = KafkaSource.<String>builder()
                .setBootstrapServers(arguments[0])
                .setTopics("words")
                .setGroupId("numbering")
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
        KafkaSink<String> sink = KafkaSink.<String>builder()
                .setBootstrapServers(arguments[0])
                .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                        .setTopic("numbered")
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix("numbering")
                // Flink loses what a broker aborts between a checkpoint and its restoring.
                .setProperty("transaction.timeout.ms", "600000")
                .build();

        StreamExecutionEnvironment flink =
                StreamExecutionEnvironment.createLocalEnvironment(2, settings(arguments));
        flink.fromSource(source, WatermarkStrategy.noWatermarks(), "words").uid("words")
                .keyBy(word -> word, Types.STRING)
                .transform("number", Types.STRING, new Numbering()).uid("number")
                .sinkTo(sink).uid("numbered");

        Thread commands = new Thread(() -> {
            stopBeforeCommit = new Scanner(System.in).hasNextLine();
        });
        commands.setDaemon(true);
        commands.start();
        flink.execute();
    }

    private static Configuration settings(String[] arguments) {
        Map<String, String> settings = new HashMap<>(Map.of(
                "execution.checkpointing.dir", "file://" + arguments[1],
                "execution.checkpointing.interval", "500 ms",
                // A job that fails ends the process, so that no error of the broker's is hidden.
                "restart-strategy.type", "none",
                "rest.bind-address", "127.0.0.1",
                "rest.bind-port", "0",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1"));
        if (arguments.length > 2) {
            settings.put("execution.state-recovery.path", "file://" + arguments[2]);
        }
        return Configuration.fromMap(settings);
    }

    /** Chained to the sink, so the two share one thread. */
    private static final class Numbering extends AbstractStreamOperator<String>
            implements OneInputStreamOperator<String, String> {
        private transient ValueState<Long> occurrences;
        private transient boolean wroteSinceCheckpoint;

        @Override
        public void open() {
            occurrences = getRuntimeContext().getState(new ValueStateDescriptor<>("n", Types.LONG));
        }

        @Override
        public void processElement(StreamRecord<String> word) throws Exception {
            long number = occurrences.value() == null ? 1 : occurrences.value() + 1;
            occurrences.update(number);
            wroteSinceCheckpoint = true;
            output.collect(word.replace(word.getValue() + " " + number));
        }

        @Override
        public void snapshotState(StateSnapshotContext checkpoint) throws Exception {
            super.snapshotState(checkpoint);
            if (stopBeforeCommit && wroteSinceCheckpoint) {
                System.out.println(checkpoint.getCheckpointId());
                // This mail is ahead of the one that will report the checkpoint complete.
                getContainingTask().getMailboxExecutorFactory().createExecutor(0)
                        .execute(new CountDownLatch(1)::await, "stop before the commit");
            }
            wroteSinceCheckpoint = false;
        }
    }
}
