import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that are delivered at once. */
final class Producing {
    static final Map<String, Scenarios.Scenario> SCENARIOS = Map.of(
            "send_modes", Producing::sendModes,
            "batches", Producing::batches,
            "zlib", run -> compressed(run, CompressionType.ZLIB),
            "lz4", run -> compressed(run, CompressionType.LZ4),
            "zstd", run -> compressed(run, CompressionType.ZSTD),
            "properties", Producing::properties,
            "ordered_by_selector", Producing::orderedBySelector,
            "ordered_in_one_queue", Producing::orderedInOneQueue,
            "request_reply", Producing::requestReply,
            "traces", Producing::traces);

    static final int MESSAGE_ILLEGAL = 13;

    private Producing() {}

    private static void sendModes(Run run) throws Exception {
        run.send(run.message("sync"));
        CompletableFuture<SendResult> outcome = new CompletableFuture<>();
        run.producer.send(run.message("async"), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                outcome.completeExceptionally(error);
            }
        });
        Run.stored(outcome.get(Check.TIMEOUT_MS, TimeUnit.MILLISECONDS));
        run.producer.sendOneway(run.message("one-way"));

        Inbox inbox = Inbox.open(run);
        inbox.await(3);
        Check.equal("the queue", List.of("sync", "async", "one-way"), inbox.drain());
    }

    /** 64 of these messages are just under 4 MiB, and 65 are over. */
    static List<Message> batch(Run run, int count) {
        List<Message> batch = new ArrayList<>();
        for (String key : Run.numbered(0, count)) {
            Message message = run.message(key + ".".repeat(65_300));
            message.setKeys(key);
            batch.add(message);
        }
        return batch;
    }

    private static void batches(Run run) throws Exception {
        DefaultMQProducer producer = run.clients.start(new DefaultMQProducer(run.topic, Credentials.hook()));
        List<Message> sent = batch(run, 64);
        SendResult result = Run.stored(producer.send(sent));
        Check.equal("the first offset", 0L, result.getQueueOffset());
        Check.equal("offset ids", 64, result.getOffsetMsgId().split(",").length);

        List<MessageExt> got = Inbox.open(run).await(64);
        Check.equal("keys", Run.numbered(0, 64), got.stream().map(Message::getKeys).toList());
        Check.that(Run.texts(sent).equals(Run.texts(got)), "the bodies changed");
    }

    private static void compressed(Run run, CompressionType type) throws Exception {
        DefaultMQProducer producer = Version.compressing(run.topic, type);
        String text = "the same words again ".repeat(10_000);
        Run.stored(run.clients.start(producer).send(run.message(text)));

        MessageExt got = Inbox.open(run).await(1).get(0);
        Check.that(text.equals(Run.text(got)), "the body changed");
        Check.that(got.getStoreSize() < text.length() / 10, "stored as " + got.getStoreSize() + " bytes");
        Check.equal("the codec", type.getCompressionFlag(), got.getSysFlag() & 0x700);
    }

    private static void properties(Run run) throws Exception {
        Map<String, String> properties = Map.of("région", "杭州 🚀", "json", "{\"a\": [1]}", "long", "x".repeat(20_000));
        Message message = run.message("m");
        message.setTags("标签");
        message.setKeys(List.of("order-1", "customer-2"));
        message.setFlag(42);
        properties.forEach(message::putUserProperty);
        SendResult result = run.send(message);

        MessageExt got = Inbox.open(run).await(1).get(0);
        Check.equal("the tag", "标签", got.getTags());
        Check.equal("keys", "order-1 customer-2", got.getKeys());
        Check.equal("the flag", 42, got.getFlag());
        Check.equal("the id", result.getMsgId(), got.getMsgId());
        properties.forEach((key, value) -> Check.equal(key, value, got.getUserProperty(key)));
    }

    private static void orderedBySelector(Run run) throws Exception {
        Inbox inbox = new Inbox(run).orderly().subscribe();
        for (String text : Run.numbered(0, 20)) {
            for (int key = 0; key < 4; key++) {
                Run.stored(run.producer.send(run.message(text), (queues, unused, id) -> queues.get((int) id), key));
            }
        }
        List<MessageExt> got = inbox.await(80);
        for (int key = 0; key < 4; key++) {
            int id = key;
            List<MessageExt> ofKey = got.stream().filter(message -> message.getQueueId() == id).toList();
            Check.equal("queue " + id, Run.numbered(0, 20), Run.texts(ofKey));
        }
    }

    private static void orderedInOneQueue(Run run) throws Exception {
        Inbox inbox = new Inbox(run).orderly().subscribe();
        run.send(Run.numbered(0, 50));
        Check.equal("deliveries", Run.numbered(0, 50), Run.texts(inbox.await(50)));
    }

    private static void requestReply(Run run) throws Exception {
        new Inbox(run).accepting(request -> reply(run, request)).subscribe();
        DefaultMQProducer requester =
                run.clients.start(new DefaultMQProducer(run.topic + "-requesters", Credentials.hook()));
        for (String text : Run.numbered(0, 3)) {
            Check.equal("the reply", "re: " + text, Run.text(requester.request(run.message(text), Check.TIMEOUT_MS)));
        }
    }

    private static boolean reply(Run run, MessageExt request) {
        try {
            byte[] body = ("re: " + Run.text(request)).getBytes(StandardCharsets.UTF_8);
            run.send(MessageUtil.createReplyMessage(request, body));
            return true;
        } catch (Exception error) {
            error.printStackTrace();
            return false;
        }
    }

    private static void traces(Run run) throws Exception {
        DefaultMQProducer producer = run.clients.start(new DefaultMQProducer(run.topic, Credentials.hook(), true, null));
        new Inbox(run, Inbox.consumer(run.topic, true)).subscribe();
        String id = Run.stored(producer.send(run.message("m"))).getMsgId();

        Inbox traces = Inbox.watch(run, "RMQ_SYS_TRACE_TOPIC");
        Check.settles("traced steps", List.of("Pub", "SubAfter", "SubBefore"), () -> traces.texts().stream()
                .flatMap(text -> Arrays.stream(text.split("\2")))
                .filter(step -> step.contains(id))
                .map(step -> step.split("\1")[0])
                .sorted()
                .distinct()
                .toList());
    }
}
