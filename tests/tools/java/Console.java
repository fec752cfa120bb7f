import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs many commands in one JVM. Each line of input is a program's name and its arguments, joined by tabs. All that it
 * prints goes to standard output, and is followed by a line that holds only a form feed.
 */
public final class Console {
    private Console() {}

    public static void main(String[] unused) throws Exception {
        System.setErr(System.out);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            try {
                run(words[0], Arrays.copyOfRange(words, 1, words.length));
            } catch (Exception failure) {
                failure.printStackTrace();
            }
            System.out.println("\n\f");
        }
        System.exit(0);
    }

    /** Some commands keep a client that they have shut down, so each run needs new ones. */
    private static void forgetCommands() throws IllegalAccessException {
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            field.setAccessible(true);
            if (field.get(null) instanceof List<?> commands) {
                commands.clear();
            }
        }
    }

    private static void run(String program, String[] arguments) throws Exception {
        if (program.equals("mqadmin")) {
            forgetCommands();
            MQAdminStartup.main(arguments);
        } else {
            Class.forName(program).getMethod("main", String[].class).invoke(null, (Object) arguments);
        }
    }
}
