import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/**
 * Runs push consumers of Apache's Java client until its input ends. The first argument is the name server, and each
 * other one is a consumer, as words of the form key=value.
 *
 * <p>A consumer needs {@code group} and {@code instance}. It reads the topic of its group's name, takes {@code millis}
 * for each message, and fails those whose body is "bad". The other keys are the client's own settings.
 */
public final class Consumers {
    private Consumers() {}

    public static void main(String[] arguments) throws Exception {
        for (int index = 1; index < arguments.length; index++) {
            Map<String, String> options = new HashMap<>();
            for (String word : arguments[index].split(" ")) {
                options.put(word.split("=")[0], word.split("=")[1]);
            }
            start(arguments[0], options);
        }
        System.out.println("ready");
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).readLine();
        Runtime.getRuntime().halt(0);
    }

    private static void start(String nameServer, Map<String, String> options) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(options.get("group"));
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(30_000);
        consumer.setInstanceName(options.get("instance"));
        consumer.setNamespaceV2(options.get("namespace"));
        consumer.setMessageModel(MessageModel.valueOf(options.getOrDefault("model", "CLUSTERING")));
        consumer.setClientRebalance(!options.containsKey("pop"));
        consumer.setMaxReconsumeTimes(Integer.parseInt(options.getOrDefault("retries", "-1")));
        consumer.setConsumeThreadMin(1);
        consumer.subscribe(options.getOrDefault("topic", options.get("group")), options.getOrDefault("tags", "*"));
        Duration work = Duration.ofMillis(Long.parseLong(options.getOrDefault("millis", "0")));
        if (options.containsKey("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> succeeds(messages.get(0), work)
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                context.setDelayLevelWhenNextConsume(Integer.parseInt(options.getOrDefault("level", "0")));
                return succeeds(messages.get(0), work)
                        ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                        : ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
        }
        consumer.start();
    }

    private static boolean succeeds(MessageExt message, Duration work) {
        long end = System.nanoTime() + work.toNanos();
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(end - System.nanoTime());
        }
        return !new String(message.getBody(), StandardCharsets.UTF_8).equals("bad");
    }
}
