import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.kafka.bolt.KafkaBolt;
import org.apache.storm.kafka.bolt.mapper.FieldNameBasedTupleToKafkaMapper;
import org.apache.storm.kafka.spout.FirstPollOffsetStrategy;
import org.apache.storm.kafka.spout.KafkaSpout;
import org.apache.storm.kafka.spout.KafkaSpoutConfig;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * A Storm topology in a LocalCluster. Each of {@code numbers} goes to {@code pairs}, with its
 * double as the key and its triple as the value.
 *
 * <p>A record's key says what befalls it: {@code fail} fails its first tuple, {@code drop} lets that
 * time out, and {@code hold} leaves all its tuples unanswered until a line comes on standard
 * input. The bolt prints each number that it gets.
 *
 * <p>Arguments: {@code BOOTSTRAP}.
 */
public final class DoubleAndTriple {
    private static final Set<Long> seen = ConcurrentHashMap.newKeySet();
    private static volatile boolean released;

    public static void main(String[] arguments) throws Exception {
        LocalCluster storm = new LocalCluster.Builder()
                .withSupervisors(1)
                .withDaemonConf("supervisor.monitor.frequency.secs", 1)
                .withDaemonConf("nimbus.monitor.freq.secs", 1)
                .build();
        submit(storm, arguments[0]);
        released = new Scanner(System.in).hasNextLine();
    }

    private static void submit(LocalCluster storm, String bootstrap) throws Exception {
        KafkaSpoutConfig<String, String> reading = KafkaSpoutConfig.builder(bootstrap, "numbers")
                .setProp("group.id", "storm")
                .setProp("reconnect.backoff.max.ms", 200)
                .setFirstPollOffsetStrategy(FirstPollOffsetStrategy.UNCOMMITTED_EARLIEST)
                .setOffsetCommitPeriodMs(100)
                .setPollTimeoutMs(50)
                .build();
        Properties writing = new Properties();
        writing.put("bootstrap.servers", bootstrap);
        writing.put("reconnect.backoff.max.ms", 200);
        writing.put("key.serializer", StringSerializer.class.getName());
        writing.put("value.serializer", StringSerializer.class.getName());
        KafkaBolt<String, String> pairs = new KafkaBolt<String, String>()
                .withProducerProperties(writing)
                .withTopicSelector("pairs")
                .withTupleToKafkaMapper(new FieldNameBasedTupleToKafkaMapper<>("double", "triple"));

        TopologyBuilder topology = new TopologyBuilder();
        topology.setSpout("numbers", new KafkaSpout<>(reading));
        topology.setBolt("multiply", new Multiply()).shuffleGrouping("numbers");
        topology.setBolt("pairs", pairs).shuffleGrouping("multiply");
        Config settings = new Config();
        // A LocalCluster turns them off.
        settings.put(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS, true);
        settings.setMessageTimeoutSecs(1);
        storm.submitTopology("double-and-triple", settings, topology.createTopology());
    }

    private static final class Multiply extends BaseRichBolt {
        private transient OutputCollector collector;

        @Override
        public void prepare(Map<String, Object> settings, TopologyContext task, OutputCollector to) {
            collector = to;
        }

        @Override
        public void execute(Tuple input) {
            long number = Long.parseLong(input.getStringByField("value"));
            String fate = input.getStringByField("key");
            boolean isFirst = seen.add(number);
            boolean isIgnored = fate.equals("drop") && isFirst || fate.equals("hold") && !released;
            System.out.println(number);
            if (fate.equals("fail") && isFirst) {
                collector.fail(input);
            } else if (!isIgnored) {
                collector.emit(input, new Values(Long.toString(2 * number), Long.toString(3 * number)));
                collector.ack(input);
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("double", "triple"));
        }
    }
}
