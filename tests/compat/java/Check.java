import java.util.Objects;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;

/** Assertions, and waiting. */
final class Check {
    /** Covers two of the clients' 30 s periods, on a busy machine. */
    static final long TIMEOUT_MS = 100_000;

    interface Step {
        void run() throws Exception;
    }

    private Check() {}

    static void that(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }

    static void equal(String what, Object expected, Object seen) {
        that(Objects.equals(expected, seen), what + ": expected " + expected + ", saw " + seen);
    }

    /** The broker must answer the step with this response code. */
    static void refused(int code, Step step) throws Exception {
        try {
            step.run();
        } catch (MQBrokerException refusal) {
            equal("the code of " + refusal, code, refusal.getResponseCode());
            return;
        }
        throw new AssertionError("the broker accepted what it should refuse with code " + code);
    }

    /** Repeats the attempt until it neither throws nor fails a check. */
    static <T> T eventually(Callable<T> attempt) throws Exception {
        long deadline = System.currentTimeMillis() + TIMEOUT_MS;
        while (true) {
            try {
                return attempt.call();
            } catch (Exception | AssertionError error) {
                if (System.currentTimeMillis() > deadline) {
                    throw error;
                }
            }
            Thread.sleep(200);
        }
    }

    static void settles(String what, Object expected, Callable<Object> observe) throws Exception {
        eventually(() -> {
            equal(what, expected, observe.call());
            return null;
        });
    }

    static void until(String what, Callable<Object> condition) throws Exception {
        settles(what, true, condition);
    }
}
