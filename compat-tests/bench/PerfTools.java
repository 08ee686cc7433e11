import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

/**
 * Runs what Kafka's two perf-test scripts run, in one JVM for all runs, so that the tools' own
 * warming up is in no figure.
 *
 * <p>Each line of input is {@code produce} or {@code consume} and the tool's arguments. It is
 * answered with the records and the seconds of the tool's own summary, as JSON.
 */
public final class PerfTools {
    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        answers.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String[] options = Arrays.copyOfRange(words, 1, words.length);
            ByteArrayOutputStream printed = new ByteArrayOutputStream();
            System.setOut(new PrintStream(printed, true));
            boolean produces = words[0].equals("produce");
            if (produces) {
                ProducerPerformance.main(options);
            } else {
                ConsumerPerformance.main(options);
            }
            List<String> lines = printed.toString().lines().toList();
            String[] fields = lines.get(lines.size() - 1).split(produces ? " " : ", ");
            // "N records sent, R records/sec ...", or a row of data.consumed.in.nMsg and fetch.time.ms.
            double records = Double.parseDouble(fields[produces ? 0 : 4]);
            double seconds = produces
                    ? records / Double.parseDouble(fields[3])
                    : Double.parseDouble(fields[7]) / 1000;
            answers.printf("{\"records\":%s,\"seconds\":%s}%n", records, seconds);
        }
    }
}
