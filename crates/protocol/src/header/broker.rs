//! Headers of requests to a broker, other than sends, and of their replies.

header! {
    /// Requests 11 and 361.
    Pull {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: u32 = "queueId",
        queue_offset: i64 = "queueOffset",
        max_messages: u32 = "maxMsgNums",
        /// [`Pull::COMMITS`], [`Pull::MAY_PARK`] and [`Pull::INLINE_SUBSCRIPTION`].
        sys_flag: i32 = "sysFlag",
        commit_offset: i64 = "commitOffset",
        park_millis: i64 = "suspendTimeoutMillis",
        subscription: Option<String> = "subscription",
        subscription_version: i64 = "subVersion",
        expression_type: Option<String> = "expressionType",
    }
}

impl Pull {
    pub const COMMITS: i32 = 1;
    pub const MAY_PARK: i32 = 2;
    pub const INLINE_SUBSCRIPTION: i32 = 4;

    /// A pull of up to 32 messages with any tag, answered at once.
    pub fn new(group: &str, topic: &str, queue_id: u32, queue_offset: u64) -> Self {
        Self {
            group: group.into(),
            topic: topic.into(),
            queue_id,
            queue_offset: queue_offset as i64,
            max_messages: 32,
            sys_flag: Self::INLINE_SUBSCRIPTION,
            subscription: Some("*".into()),
            expression_type: Some("TAG".into()),
            ..Self::default()
        }
    }

    /// The same pull, which the broker may hold for `wait` if there is nothing to read.
    pub fn parked_for(self, wait: std::time::Duration) -> Self {
        Self { sys_flag: self.sys_flag | Self::MAY_PARK, park_millis: wait.as_millis() as i64, ..self }
    }

    pub fn has(&self, flag: i32) -> bool {
        self.sys_flag & flag != 0
    }
}

header! {
    /// The reply to a pull, with each of the codes 0, 19, 20 and 21.
    PullPosition {
        next_offset: u64 = "nextBeginOffset",
        min_offset: u64 = "minOffset",
        max_offset: u64 = "maxOffset",
        suggested_broker_id: u64 = "suggestWhichBrokerId",
    }
}

header! {
    /// Request 14.
    QueryOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: u32 = "queueId",
        zero_if_not_found: Option<bool> = "setZeroIfNotFound",
    }
}

header! {
    /// Request 15.
    CommitOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: u32 = "queueId",
        offset: u64 = "commitOffset",
    }
}

header! {
    /// Requests 30, 31 and 32.
    Queue {
        topic: String = "topic",
        queue_id: u32 = "queueId",
    }
}

header! {
    /// Request 29.
    OffsetAtTime {
        topic: String = "topic",
        queue_id: u32 = "queueId",
        timestamp: i64 = "timestamp",
        /// `LOWER`, the default, or `UPPER`.
        boundary: Option<String> = "boundaryType",
    }
}

header! {
    /// The reply to requests 14, 29, 30 and 31.
    Offset {
        offset: u64 = "offset",
    }
}

header! {
    /// The reply to request 32.
    Timestamp {
        timestamp: i64 = "timestamp",
    }
}

header! {
    /// Requests 38 and 40.
    ConsumerGroup {
        group: String = "consumerGroup",
    }
}

header! {
    /// Request 35.
    UnregisterClient {
        client_id: String = "clientID",
        producer_group: Option<String> = "producerGroup",
        consumer_group: Option<String> = "consumerGroup",
    }
}

header! {
    /// Requests 105, 215 and 351.
    Topic {
        topic: String = "topic",
    }
}

header! {
    /// Request 17.
    PutTopic {
        topic: String = "topic",
        default_topic: Option<String> = "defaultTopic",
        read_queues: u32 = "readQueueNums",
        write_queues: u32 = "writeQueueNums",
        perm: u32 = "perm",
        filter_type: Option<String> = "topicFilterType",
        sys_flag: Option<i32> = "topicSysFlag",
        order: Option<bool> = "order",
        /// Changes to the topic's attributes: `+key=value,-key`.
        attributes: Option<String> = "attributes",
        /// Leaves an existing topic as it is. Only Gantry's brokers know this field.
        if_absent: Option<bool> = "gantryIfAbsent",
        /// Removes queues even if they hold messages that are not consumed. It too is Gantry's own.
        drops_unread: Option<bool> = "gantryDropUnread",
    }
}

impl From<&gantry_model::settings::TopicConfig> for PutTopic {
    fn from(config: &gantry_model::settings::TopicConfig) -> Self {
        Self {
            topic: config.topic_name.clone(),
            default_topic: Some(gantry_model::names::AUTO_CREATE_TEMPLATE.into()),
            read_queues: config.read_queue_nums,
            write_queues: config.write_queue_nums,
            perm: config.perm,
            filter_type: Some(config.topic_filter_type.clone()),
            sys_flag: Some(config.topic_sys_flag),
            order: Some(config.order),
            attributes: None,
            if_absent: None,
            drops_unread: None,
        }
    }
}

header! {
    /// Request 207.
    DeleteGroup {
        group: String = "groupName",
        clean_offsets: Option<bool> = "cleanOffset",
    }
}

header! {
    /// Asks a group's master to hand over. In the reply it names the new master.
    Switchover {
        /// The member to hand over to, by name. Without it, any in-sync slave.
        to: Option<String> = "to",
    }
}
