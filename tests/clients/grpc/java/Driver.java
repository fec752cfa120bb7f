import java.io.BufferedReader;
import java.io.Closeable;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.shaded.com.google.gson.Gson;

/** Drives Apache's Java client for gRPC on its default settings. ../README.md has the protocol. */
public final class Driver {
    private static final Gson JSON = new Gson();
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    /** Clients, transactions and batches of received messages, by the id of the command that made them. */
    private static final Map<Long, Object> MADE = new ConcurrentHashMap<>();

    private static final class Command {
        long id;
        String call;
        long target;
        String endpoints;
        String user;
        String secret;
        Boolean tls;
        String namespace;
        String topic;
        String group;
        String filter;
        boolean sql;
        long seconds;
        String body;
        String tag;
        String[] keys;
        Map<String, String> properties;
        String messageGroup;
        Long deliverAt;
        boolean transactional;
        String handle;
        int count;
        long batch;
        int index;
    }

    private Driver() {}

    public static void main(String[] arguments) throws Exception {
        ExecutorService threads = Executors.newCachedThreadPool();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            Command command = JSON.fromJson(line, Command.class);
            threads.execute(() -> answer(command));
        }
        System.exit(0);
    }

    private static void answer(Command command) {
        try {
            report(command.id, "result", run(command));
        } catch (Exception error) {
            StringBuilder causes = new StringBuilder();
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                causes.append(cause).append(' ');
            }
            report(command.id, "error", causes.toString());
        }
    }

    private static Object run(Command command) throws Exception {
        Object target = MADE.get(command.target);
        Duration duration = Duration.ofSeconds(command.seconds);
        switch (command.call) {
            case "producer" -> MADE.put(command.id, PROVIDER.newProducerBuilder()
                    .setClientConfiguration(configuration(command))
                    .setTopics(command.topic)
                    .setTransactionChecker(message -> check(command.id, message))
                    .build());
            case "push" -> MADE.put(command.id, PROVIDER.newPushConsumerBuilder()
                    .setClientConfiguration(configuration(command))
                    .setConsumerGroup(command.group)
                    .setSubscriptionExpressions(subscription(command))
                    .setMessageListener(message -> consume(command.id, message))
                    .build());
            case "simple" -> MADE.put(command.id, PROVIDER.newSimpleConsumerBuilder()
                    .setClientConfiguration(configuration(command))
                    .setConsumerGroup(command.group)
                    .setSubscriptionExpressions(subscription(command))
                    .setAwaitDuration(duration)
                    .build());
            case "send" -> {
                return send((Producer) target, command);
            }
            case "commit" -> ((Transaction) target).commit();
            case "rollback" -> ((Transaction) target).rollback();
            case "recall" -> {
                return ((Producer) target).recallMessage(command.topic, command.handle).getMessageId().toString();
            }
            case "receive" -> {
                List<MessageView> messages = ((SimpleConsumer) target).receive(command.count, duration);
                MADE.put(command.id, messages);
                return messages.stream().map(Driver::describe).toList();
            }
            case "ack" -> ((SimpleConsumer) target).ack(received(command));
            case "change" -> ((SimpleConsumer) target).changeInvisibleDuration(received(command), duration);
            case "close" -> ((Closeable) target).close();
            default -> throw new IllegalArgumentException("unknown call " + command.call);
        }
        return true;
    }

    private static ClientConfiguration configuration(Command command) {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(command.endpoints);
        if (command.user != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(command.user, command.secret));
        }
        if (command.namespace != null) {
            builder.setNamespace(command.namespace);
        }
        if (command.tls != null) {
            builder.enableSsl(command.tls);
        }
        return builder.build();
    }

    private static Map<String, FilterExpression> subscription(Command command) {
        FilterExpressionType type = command.sql ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return Map.of(command.topic, new FilterExpression(command.filter, type));
    }

    private static MessageView received(Command command) {
        return (MessageView) ((List<?>) MADE.get(command.batch)).get(command.index);
    }

    private static Object send(Producer producer, Command command) throws Exception {
        MessageBuilder message = PROVIDER.newMessageBuilder().setTopic(command.topic).setKeys(command.keys);
        message.setBody(command.body.getBytes(StandardCharsets.UTF_8));
        command.properties.forEach(message::addProperty);
        if (command.tag != null) {
            message.setTag(command.tag);
        }
        if (command.messageGroup != null) {
            message.setMessageGroup(command.messageGroup);
        }
        if (command.deliverAt != null) {
            message.setDeliveryTimestamp(command.deliverAt);
        }
        SendReceipt receipt;
        if (command.transactional) {
            Transaction transaction = producer.beginTransaction();
            MADE.put(command.id, transaction);
            receipt = producer.send(message.build(), transaction);
        } else {
            receipt = producer.send(message.build());
        }
        return Map.of("messageId", receipt.getMessageId().toString(), "recallHandle", receipt.getRecallHandle());
    }

    private static TransactionResolution check(long producer, MessageView message) {
        report(producer, "message", describe(message));
        return TransactionResolution.valueOf(message.getProperties().getOrDefault("verdict", "UNKNOWN"));
    }

    private static ConsumeResult consume(long consumer, MessageView message) {
        report(consumer, "message", describe(message));
        Map<String, String> properties = message.getProperties();
        long end = System.nanoTime() + TimeUnit.SECONDS.toNanos(Long.parseLong(properties.getOrDefault("work", "0")));
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(end - System.nanoTime());
        }
        boolean fails = message.getDeliveryAttempt() <= Integer.parseInt(properties.getOrDefault("failures", "0"));
        return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    private static Map<String, Object> describe(MessageView message) {
        Map<String, Object> fields = new HashMap<>();
        fields.put("messageId", message.getMessageId().toString());
        fields.put("topic", message.getTopic());
        fields.put("body", StandardCharsets.UTF_8.decode(message.getBody()).toString());
        fields.put("tag", message.getTag().orElse(null));
        fields.put("keys", message.getKeys());
        fields.put("properties", message.getProperties());
        fields.put("messageGroup", message.getMessageGroup().orElse(null));
        fields.put("attempt", message.getDeliveryAttempt());
        return fields;
    }

    private static synchronized void report(long id, String kind, Object value) {
        long time = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        String line = JSON.toJson(Map.of("id", id, "time", time, kind, value)) + "\n";
        System.out.writeBytes(line.getBytes(StandardCharsets.UTF_8));
        System.out.flush();
    }
}
