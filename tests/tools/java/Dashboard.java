import java.util.TreeSet;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Makes those calls of rocketmq-dashboard's pages that no mqadmin command makes, and prints what the pages show. */
public final class Dashboard {
    private static final long TIMEOUT = 30_000;

    private Dashboard() {}

    /** Takes the name server, a broker's address, a topic and a consumer group. */
    public static void main(String[] arguments) throws Exception {
        DefaultMQAdminExt admin = new DefaultMQAdminExt(TIMEOUT);
        admin.setNamesrvAddr(arguments[0]);
        admin.setInstanceName("dashboard");
        admin.start();
        try {
            show(admin, arguments[1], arguments[2], arguments[3]);
        } finally {
            admin.shutdown();
        }
    }

    private static void show(DefaultMQAdminExt admin, String broker, String topic, String group) throws Exception {
        var calls = MQClientManager.getInstance().getOrCreateMQClientInstance(admin).getMQClientAPIImpl();
        print("systemTopics", new TreeSet<>(calls.getSystemTopicList(TIMEOUT).getTopicList()));
        print("listedQueues", admin.getAllTopicConfig(broker, TIMEOUT).getTopicConfigTable().get(topic).getReadQueueNums());
        print("queues", admin.examineTopicConfig(broker, topic).getReadQueueNums());
        var groups = admin.getAllSubscriptionGroup(broker, TIMEOUT).getSubscriptionGroupTable();
        print("retryMaxTimes", groups.get(group).getRetryMaxTimes());
        print("readers", new TreeSet<>(admin.queryTopicConsumeByWho(topic).getGroupList()));
        var members = admin.getConsumeStatus(topic, group, "").values();
        print("offsetsInMemory", members.stream().flatMap(offsets -> offsets.values().stream()).sorted().toList());
        print("topicsOfGroup", new TreeSet<>(admin.queryTopicsByConsumer(group).getTopicList()));
        print("subscription", admin.querySubscription(group, topic).getSubString());
        for (var span : admin.queryConsumeTimeSpan(topic, group)) {
            boolean isConsumed = span.getConsumeTimeStamp() == span.getMaxTimeStamp();
            boolean isOrdered = 0 < span.getMinTimeStamp() && span.getMinTimeStamp() < span.getMaxTimeStamp();
            print("span", span.getMessageQueue().getQueueId() + " " + isOrdered + " " + isConsumed + " " + span.getDelayTime());
        }
        admin.cloneGroupOffset(group, "twin", topic, false);

        String pulls = admin.fetchBrokerRuntimeStats(broker).getTable().get("getTotalTps");
        print("hasPulls", Double.parseDouble(pulls.split(" ")[2]) > 0);
        var stored = admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic);
        print("stored", stored.getStatsHour().getSum() + " " + stored.getStatsDay().getSum());
        print("served", admin.viewBrokerStatsData(broker, "GROUP_GET_NUMS", topic + "@" + group).getStatsDay().getSum());
    }

    private static void print(String name, Object value) {
        System.out.println(name + ": " + value);
    }
}
