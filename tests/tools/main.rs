//! Apache's unmodified `mqadmin` against `gantry up`. Run `tests/clients/build` first.
//!
//! Starting a JVM costs more than all its commands, so each version has one test, whose steps build on each other.

mod access;
mod console;
mod operations;
mod refusals;

use console::Console;
use gantry_harness::stock::{Clients, Consume, Driver, Kind};
use gantry_harness::{Cluster, Gantry};
use gantry_model::now_millis;
use gantry_model::record::properties;
use gantry_protocol::body::{Heartbeat, ProducerData};
use gantry_protocol::header::{SendMessage, Sent};

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));

#[tokio::test]
async fn mqadmin_5_5() {
    Tour::start("mqadmin-5.5", Kind::Java55).await.all_the_way().await
}

#[tokio::test]
async fn mqadmin_4_9() {
    Tour::start("mqadmin-4.9", Kind::Java49).await.all_the_way().await
}

/// A master and a slave. `Orders` gets 6 messages in queue 0 and 4 in queue 1; `billing` and `gophers` consume them.
struct Tour {
    admin: Console,
    cluster: Cluster,
    java: Kind,
    master: String,
    sent: Vec<Sent>,
    /// After the first 3 messages of each queue, and before the others.
    midway: i64,
}

/// Tools try an id as an offset id first. Read as one, these have no valid port, so nothing is dialled.
fn unique_id(number: usize) -> String {
    format!("7F000001FFFFFFFF{number:016X}")
}

impl Tour {
    async fn start(part: &str, java: Kind) -> Self {
        let cluster = Cluster::start(GANTRY, "{failover: {detectAfterSeconds: 120}}").await;
        let (admin, master) = (Console::start(part, cluster.name_server()), cluster.address("broker-a").to_string());
        Self { admin, cluster, java, master, sent: Vec::new(), midway: 0 }
    }

    async fn all_the_way(mut self) {
        self.create().await;
        self.send().await;
        let mut java =
            Clients::new(self.java, self.cluster.name_server()).consume(Consume::new("Orders", "billing")).await;
        let mut go =
            Clients::new(Kind::Go, self.cluster.name_server()).consume(Consume::new("Orders", "gophers")).await;
        self.inspect_topics().await;
        self.inspect_brokers().await;
        self.look_up().await;
        java.wait_for_messages(10).await;
        go.wait_for_messages(10).await;
        self.inspect_consumers(&mut java).await;
        if self.java == Kind::Java55 {
            self.open_the_dashboard().await;
            self.operate().await;
            self.meet_refusals().await;
        }
        java.stop().await;
        self.reset().await;
        if self.java == Kind::Java55 {
            self.move_offsets().await;
        }
        go.stop().await;
        self.delete().await;
    }

    async fn create(&mut self) {
        // On a busy machine, a JVM's first requests can time out while it loads their classes.
        self.admin.wait_for("clusterList", "V5_3_3").await;
        self.admin.run("updateTopic -c demo -t Orders -r 2 -w 2").await.mentions("success");
        self.admin.run("updateTopic -c demo -t Ledger -r 1 -w 1 -o true").await.mentions("orderConf=[broker-a:1]");
        self.admin.run("updateSubGroup -c demo -g billing -r 5").await.mentions("success");
        self.admin.run("getConsumerConfig -g billing").await.shows("retryMaxTimes = 5");
    }

    async fn send(&mut self) {
        let client = self.cluster.client("broker-a").await;
        for (number, queue) in [0, 0, 0, 1, 1, 1, 0, 0, 0, 1].into_iter().enumerate() {
            if number == 6 {
                self.midway = now_millis() + 1;
                gantry_harness::until("the clock to move on", || now_millis() > self.midway).await;
            }
            let (keys, id) = (format!("order-{number} customer-{}", number % 5), unique_id(number));
            let properties = properties::join([
                (properties::TAGS, "TagA"),
                (properties::KEYS, &keys),
                (properties::UNIQUE_KEY, &id),
            ]);
            let sent = client.send(&SendMessage::new("Orders", queue, &properties), format!("m-{number}")).await;
            self.sent.push(sent.unwrap());
        }
        self.admin.run("sendMessage -t Ledger -p hello -k greeting").await.shows("broker-a 0 SEND_OK");
    }

    async fn inspect_topics(&mut self) {
        self.admin.run("topicList").await.shows("Orders").shows("Ledger");
        self.admin.run("topicRoute -t Orders").await.mentions(&self.master).mentions("\"writeQueueNums\":2");
        let status = self.admin.run("topicStatus -t Orders").await;
        status.shows("broker-a 0 0 6").shows("broker-a 1 0 4");
        assert!(status.after("broker-a 1 0 4")[0].starts_with("20"), "{status}");
    }

    async fn inspect_brokers(&mut self) {
        let (master, slave) = (&self.master, self.cluster.address("demo-broker-a-1"));
        let list = self.admin.run("clusterList").await;
        list.shows(&format!("demo broker-a 0 {master} V5_3_3")).shows(&format!("{slave} V5_3_3"));
        let totals = self.admin.run("clusterList -m").await;
        let figures: Vec<u64> = totals.after("demo broker-a").iter().map(|figure| figure.parse().unwrap()).collect();
        assert_eq!(figures[0] + figures[2], 11, "stored yesterday and today: {totals}");

        let status = self.admin.run(&format!("brokerStatus -b {master}")).await;
        status.shows("msgPutTotalTodayNow : 11").shows("brokerActive : true").shows("timerCongestNum : 0");
        let number = |key, index: usize| status.after(key)[index].parse::<f64>().unwrap();
        assert_eq!(number("putTps :", 2), 0.02, "11 messages in 600 s");
        assert!((0.0001..1.0).contains(&number("commitLogDiskRatio :", 0)));
        self.admin.run(&format!("brokerStatus -b {slave}")).await.shows("brokerActive : false");

        let config = self.admin.run(&format!("getBrokerConfig -b {master}")).await;
        config.shows("flushDiskType = SYNC_FLUSH").shows("gantryDetectAfterSeconds = 120");
        let refused = self.admin.attempt(&format!("updateBrokerConfig -b {master} -k maxMessageSize -v 1")).await;
        refused.mentions("spec.broker.config of the RocketCluster demo");
    }

    async fn look_up(&mut self) {
        let by_key = self.admin.run("queryMsgByKey -t Orders -k customer-2").await;
        by_key.shows(&format!("{} 0 2", unique_id(2))).shows(&format!("{} 0 4", unique_id(7))).lacks(&unique_id(3));
        if self.java == Kind::Java55 {
            let late = self.admin.run(&format!("queryMsgByKey -t Orders -k customer-2 -b {}", self.midway)).await;
            late.shows(&unique_id(7)).lacks(&unique_id(2));
        }
        let by_id = self.admin.run(&format!("queryMsgByUniqueKey -t Orders -i {}", unique_id(9))).await;
        by_id.shows("Keys: [order-9 customer-4]").shows("Queue ID: 1").shows("Queue Offset: 3");
        let by_offset = self.admin.run("queryMsgByOffset -t Orders -b broker-a -i 1 -o 1").await;
        by_offset.shows("Keys: [order-4 customer-4]");
        let late = self.admin.run(&format!("printMsg -t Orders -b {}", self.midway)).await;
        assert_eq!(late.count("BODY:"), 4, "{late}");
        late.shows("BODY: m-6").shows("BODY: m-9");
    }

    async fn inspect_consumers(&mut self, java: &mut Driver) {
        let progress = self.admin.wait_for("consumerProgress -g billing", "Diff Total: 0").await;
        progress.shows("Orders broker-a 0 6 6 0").shows("Orders broker-a 1 4 4 0");
        let groups = self.admin.run("consumerProgress").await;
        groups.shows("billing 1").shows("gophers 1").shows("PUSH CLUSTERING");
        self.admin.run("topicList -c").await.shows("demo Orders billing").shows("demo Orders gophers");
        let stats = self.admin.run("statsAll -t Orders").await;
        let figures = stats.after("Orders billing");
        assert_eq!([figures[0], figures[3], figures[4]], ["0", "10", "10"], "lag, stored and served: {stats}");

        self.admin.run("consumerConnection -g gophers").await.shows("GO V4_5_2").shows("MessageModel: CLUSTERING");
        let connections = self.admin.run("consumerConnection -g billing").await;
        connections.shows("JAVA").shows("Orders *").shows("ConsumeType: CONSUME_PASSIVELY");
        let client = self.cluster.client("broker-a").await.consumer_list("billing").await.unwrap().remove(0);
        let state = self.admin.run(&format!("consumerStatus -g billing -i {client}")).await;
        state.shows("consumerGroup : billing").shows("Orders broker-a 0 6");

        let producer = self.cluster.client("broker-a").await;
        let producer_data_set = vec![ProducerData { group_name: "shop".into() }];
        producer
            .heartbeat(&Heartbeat { client_id: "till-1".into(), producer_data_set, ..Heartbeat::default() })
            .await
            .unwrap();
        self.admin.run("producerConnection -g shop -t Orders").await.shows("till-1");

        let by_id = format!("queryMsgById {}-i {}", self.topic_flag(), self.sent[4].message_id);
        let found = self.admin.run(&by_id).await;
        found.shows("Keys: [order-4 customer-4]").mentions("consumerGroup=billing, trackType=CONSUMED,");
        self.admin.run(&format!("{by_id} -g billing -d {client}")).await.mentions("consumeResult=CR_SUCCESS");
        java.wait_for("the message to be consumed again", |events| events.deliveries.len() == 11).await;
    }

    fn topic_flag(&self) -> &'static str {
        if self.java == Kind::Java55 { "-t Orders " } else { "" }
    }

    async fn open_the_dashboard(&mut self) {
        let command = format!("Dashboard {} {} Orders billing", self.cluster.name_server(), self.master);
        let pages = self.admin.program(&command).await;
        pages.shows("systemTopics: [BenchmarkTest, RMQ_SYS_TRACE_TOPIC, TBW102, broker-a, demo, demo_REPLY_TOPIC]");
        pages.shows("listedQueues: 2").shows("queues: 2").shows("retryMaxTimes: 5");
        pages.shows("readers: [billing, gophers]").shows("hasPulls: true").shows("stored: 10 10").shows("served: 10");
        pages.shows("offsetsInMemory: [4, 6]");
        pages.shows("topicsOfGroup: [%RETRY%billing, Orders]").shows("subscription: *");
        pages.shows("span: 0 true true 0").shows("span: 1 true true 0");
        self.admin
            .run("consumerProgress -g twin -t Orders")
            .await
            .shows("Orders broker-a 0 6 6")
            .shows("Orders broker-a 1 4 4");
    }

    async fn reset(&mut self) {
        self.admin.wait_for("consumerConnection -g billing", "CODE: 206").await;
        let reset = self.admin.run(&format!("resetOffsetByTime -g billing -t Orders -s {}", self.midway)).await;
        reset.shows("broker-a 0 3").shows("broker-a 1 3");
        let progress = self.admin.run("consumerProgress -g billing").await;
        progress.shows("Orders broker-a 0 6 3 3").shows("Orders broker-a 1 4 3 1").shows("Diff Total: 4");

        let backwards_only = self.admin.run("resetOffsetByTime -g billing -t Orders -s now -f false").await;
        backwards_only.shows("broker-a 0 3");
        if self.java == Kind::Java55 {
            self.admin.run(&format!("resetOffsetByTime -g billing -t Orders -s 0 -b {} -q 0 -o 1", self.master)).await;
            self.admin.run("consumerProgress -g billing").await.shows("Orders broker-a 0 6 1 5").shows("Diff Total: 6");
        }
        self.admin.run("resetOffsetByTime -g billing -t Orders -s now").await.shows("broker-a 0 6");
    }

    async fn delete(&mut self) {
        self.admin.run("deleteSubGroup -c demo -g billing -r true").await.mentions("success");
        self.admin.run("deleteTopic -c demo -t Orders").await.mentions("success");
        self.admin.run("topicList").await.shows("Ledger").lacks("Orders").lacks("%RETRY%billing");
        assert!(!self.cluster.client("broker-a").await.group_names().await.unwrap().contains("billing"));
    }
}
