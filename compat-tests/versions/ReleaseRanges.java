import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;

/**
 * Prints {@code JAR KEY OLDEST NEWEST} for each API that each of the given kafka-clients jars
 * defines, leaving out versions that are marked unstable.
 */
public final class ReleaseRanges {
    private static final String PACKAGE = "org.apache.kafka.common.protocol.";

    public static void main(String[] jars) throws Exception {
        for (String jar : jars) {
            var loader = new URLClassLoader(new URL[] {new File(jar).toURI().toURL()});
            Class<?> keys = loader.loadClass(PACKAGE + "ApiKeys");
            for (Object api : keys.getEnumConstants()) {
                short key = keys.getField("id").getShort(api);
                System.out.println(new File(jar).getName() + " " + key + " " + range(api, key));
            }
        }
    }

    private static String range(Object api, short key) throws Exception {
        Class<?> keys = api.getClass();
        Object oldest;
        try {
            oldest = keys.getMethod("oldestVersion").invoke(api);
        } catch (NoSuchMethodException before011) {
            Class<?> protocol = keys.getClassLoader().loadClass(PACKAGE + "ProtoUtils");
            return "0 " + protocol.getMethod("latestVersion", int.class).invoke(null, key);
        }
        try {
            return oldest + " " + keys.getMethod("latestVersion", boolean.class).invoke(api, false);
        } catch (NoSuchMethodException noUnstableVersions) {
            return oldest + " " + keys.getMethod("latestVersion").invoke(api);
        }
    }
}
