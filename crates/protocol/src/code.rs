//! The numbers that name requests and their outcomes.

/// Declares constants, each with the name that Apache RocketMQ's metrics give it.
macro_rules! codes {
    ($($(#[$doc:meta])* $constant:ident = $code:literal, $name:literal;)*) => {
        $($(#[$doc])* pub const $constant: i32 = $code;)*

        pub const ALL: &[i32] = &[$($code),*];

        pub fn name(code: i32) -> Option<&'static str> {
            match code {
                $($code => Some($name),)*
                _ => None,
            }
        }
    };
}

pub mod request {
    codes! {
        // To a broker.
        SEND = 10, "send_message";
        PULL = 11, "pull_message";
        QUERY_OFFSET = 14, "query_consumer_offset";
        COMMIT_OFFSET = 15, "update_consumer_offset";
        PUT_TOPIC = 17, "update_and_create_topic";
        ALL_TOPICS = 21, "get_all_topic_config";
        OFFSET_AT_TIME = 29, "search_offset_by_timestamp";
        MAX_OFFSET = 30, "get_max_offset";
        MIN_OFFSET = 31, "get_min_offset";
        EARLIEST_TIME = 32, "get_earliest_msg_storetime";
        HEARTBEAT = 34, "heart_beat";
        UNREGISTER_CLIENT = 35, "unregister_client";
        SEND_BACK = 36, "consumer_send_msg_back";
        END_TRANSACTION = 37, "end_transaction";
        CONSUMER_LIST = 38, "get_consumer_list_by_group";
        LOCK_QUEUES = 41, "lock_batch_mq";
        UNLOCK_QUEUES = 42, "unlock_batch_mq";
        CHECK_CLIENT_CONFIG = 46, "check_client_config";
        PUT_GROUP = 200, "update_and_create_subscriptiongroup";
        ALL_GROUPS = 201, "get_all_subscriptiongroup_config";
        DELETE_GROUP = 207, "delete_subscriptiongroup";
        DELETE_TOPIC = 215, "delete_topic_in_broker";
        SEND_V2 = 310, "send_message_v2";
        SEND_BATCH = 320, "send_batch_message";
        REPLY = 324, "send_reply_message";
        REPLY_V2 = 325, "send_reply_message_v2";
        TOPIC_CONFIG = 351, "get_topic_config";
        LITE_PULL = 361, "lite_pull_message";
        QUERY_ASSIGNMENT = 400, "query_assignment";
        SET_CONSUME_MODE = 401, "set_message_request_mode";
        POP = 200_050, "pop_message";
        ACK = 200_051, "ack_message";
        CHANGE_INVISIBLE = 200_053, "change_message_invisibletime";
        BATCH_ACK = 200_151, "batch_ack_message";
        RECALL_MESSAGE = 370, "recall_message";

        // From an admin tool to a broker, which passes 307 and 309 on to a consumer.
        FIND_BY_KEY = 12, "query_message";
        UPDATE_BROKER_CONFIG = 25, "update_broker_config";
        BROKER_CONFIG = 26, "get_broker_config";
        RUNTIME_INFO = 28, "get_broker_runtime_info";
        VIEW_MESSAGE = 33, "view_message_by_id";
        TOPIC_STATS = 202, "get_topic_stats_info";
        CONSUMER_CONNECTIONS = 203, "get_consumer_connection_list";
        PRODUCER_CONNECTIONS = 204, "get_producer_connection_list";
        CONSUME_STATS = 208, "get_consume_stats";
        RESET_OFFSETS = 222, "invoke_broker_to_reset_offset";
        CONSUMER_STATUS = 223, "invoke_broker_to_get_consumer_status";
        TOPIC_CONSUMERS = 300, "query_topic_consume_by_who";
        BROKER_SYSTEM_TOPICS = 305, "get_system_topic_list_from_broker";
        CONSUMER_RUNNING_INFO = 307, "get_consumer_running_info";
        CONSUME_DIRECTLY = 309, "consume_message_directly";
        VIEW_STATS = 315, "view_broker_stats_data";
        GROUP_CONFIG = 352, "get_subscriptiongroup_config";
        PUT_TOPICS = 18, "update_and_create_topic_list";
        PUT_GROUPS = 225, "update_and_create_subscriptiongroup_list";
        TIME_SPANS = 303, "query_consume_time_span";
        CLEAN_EXPIRED_QUEUES = 306, "clean_expired_consumequeue";
        CLONE_OFFSETS = 314, "clone_group_offset";
        CLEAN_UNUSED_TOPICS = 316, "clean_unused_topic";
        ALL_CONSUME_STATS = 317, "get_broker_consume_stats";
        LIST_QUEUE = 321, "query_consume_queue";
        ALL_PRODUCERS = 328, "get_all_producer_info";
        DELETE_EXPIRED_LOG = 329, "delete_expired_commitlog";
        GROUP_TOPICS = 343, "query_topics_by_consumer";
        GROUP_SUBSCRIPTION = 345, "query_subscription_by_consumer";
        REPLICATION_STATUS = 907, "get_broker_ha_status";
        EPOCHS = 1007, "get_broker_epoch_cache";
        SHOW_USER = 3004, "auth_get_user";
        LIST_USERS = 3005, "auth_list_user";
        SHOW_RIGHTS = 3009, "auth_get_acl";
        LIST_RIGHTS = 3010, "auth_list_acl";

        // From a broker to a client.
        CHECK_TRANSACTION = 39, "check_transaction_state";
        CONSUMERS_CHANGED = 40, "notify_consumer_ids_changed";
        RESET_CLIENT_OFFSETS = 220, "reset_consumer_client_offset";
        CLIENT_OFFSETS = 221, "get_consumer_status_from_client";
        PUSH_REPLY = 326, "push_reply_message_to_client";

        // To a name server.
        PUT_KV = 100, "put_kv_config";
        GET_KV = 101, "get_kv_config";
        DELETE_KV = 102, "delete_kv_config";
        REGISTER_BROKER = 103, "register_broker";
        UNREGISTER_BROKER = 104, "unregister_broker";
        ROUTE = 105, "get_routeinfo_by_topic";
        CLUSTER_INFO = 106, "get_broker_cluster_info";
        WIPE_WRITE_PERMISSION = 205, "wipe_write_perm_of_broker";
        TOPIC_LIST = 206, "get_all_topic_list_from_nameserver";
        DELETE_ROUTE = 216, "delete_topic_in_namesrv";
        REGISTER_TOPIC = 217, "register_topic_in_namesrv";
        KV_LIST = 219, "get_kvlist_by_namespace";
        CLUSTER_TOPIC_LIST = 224, "get_topics_by_cluster";
        SYSTEM_TOPIC_LIST = 304, "get_system_topic_list_from_ns";
        NAME_SERVER_CONFIG = 319, "get_namesrv_config";
        QUERY_DATA_VERSION = 322, "query_data_version";
        ADD_WRITE_PERMISSION = 327, "add_write_perm_of_broker";
        BROKER_MEMBERS = 901, "get_broker_member_group";
        BROKER_HEARTBEAT = 904, "broker_heartbeat";

        // Gantry's own, in a range that RocketMQ leaves free and that fits the binary header.
        PEER_HELLO = 30_000, "gantry_peer_hello";
        PEER_PROOF = 30_001, "gantry_peer_proof";
        PEER_MESSAGE = 30_002, "gantry_peer_message";
        PEER_LOG = 30_003, "gantry_peer_log";
        /// No header. The reply's body is the group's state as this member last heard it, in JSON.
        GROUP_STATUS = 30_010, "gantry_group_status";
        /// [`crate::header::Switchover`], to a group's master. Answered when another member leads, or with why none
        /// does.
        SWITCHOVER = 30_011, "gantry_switchover";
        /// One-way, from a relaying member: the client behind this connection is about to reconnect, not to leave.
        CLIENT_MOVING = 30_012, "gantry_client_moving";
        /// From a name server, with the fields and body of a signed request. Succeeds if an administrator signed it.
        CHECK_ADMIN = 30_020, "gantry_check_admin";
        /// [`crate::header::GrpcRouteQuery`], to a name server. The reply's body lists [`crate::body::GroupRoute`]s.
        GRPC_ROUTE = 30_021, "gantry_grpc_route";
        /// No header. The reply's body is a [`gantry_model::clients::ClientReport`].
        CLIENTS = 30_030, "gantry_clients";
        /// No header. The reply's body is a [`gantry_model::migration::JoinStatus`].
        MIGRATION_STATUS = 30_040, "gantry_migration_status";
        /// The body is a [`gantry_model::migration::MigrationUpdate`].
        UPDATE_MIGRATION = 30_041, "gantry_update_migration";
        /// No header. The reply's body is a [`gantry_model::drain::DrainBacklog`].
        DRAIN_BACKLOG = 30_042, "gantry_drain_backlog";
        /// The body is a [`gantry_model::listing::ListingQuery`], and the reply's a `BrokerListing`.
        LISTING = 30_050, "gantry_listing";
        /// The body is a [`gantry_model::listing::Subject`], and the reply's lists [`gantry_model::listing::Point`]s.
        HISTORY = 30_051, "gantry_history";
        /// No header. The reply's body is a [`gantry_model::listing::UserList`].
        USERS = 30_052, "gantry_users";
        /// [`crate::header::ShowGroup`]. The reply's body lists [`gantry_model::dead_letters::DeadLetterQueue`]s.
        DEAD_LETTERS = 30_053, "gantry_dead_letters";
        /// The body is a [`gantry_model::dead_letters::MarkHandled`].
        MARK_DEAD_LETTERS = 30_054, "gantry_mark_dead_letters";
        /// [`crate::header::ShowGroup`]. The reply's body is a [`gantry_model::diagnosis::GroupEvidence`].
        GROUP_EVIDENCE = 30_060, "gantry_group_evidence";
        /// The body is a [`gantry_model::diagnosis::TrailQuery`], and the reply's a [`gantry_model::diagnosis::Trail`].
        MESSAGE_TRAIL = 30_061, "gantry_message_trail";
        /// The body is a [`gantry_model::diagnosis::Scope`], and the reply's [`gantry_model::diagnosis::WaitingCounts`].
        COUNT_WAITING = 30_062, "gantry_count_waiting";
        /// The body is a [`gantry_model::diagnosis::WaitingQuery`], and the reply's one page.
        LIST_WAITING = 30_063, "gantry_list_waiting";
        /// The body is a [`gantry_model::diagnosis::CancelTimer`]. The reply's says whether such a timer was waiting.
        CANCEL_TIMER = 30_064, "gantry_cancel_timer";
    }
}

pub mod response {
    codes! {
        SUCCESS = 0, "success";
        SYSTEM_ERROR = 1, "system_error";
        SYSTEM_BUSY = 2, "system_busy";
        NOT_SUPPORTED = 3, "request_code_not_supported";
        FLUSH_DISK_TIMEOUT = 10, "flush_disk_timeout";
        SLAVE_NOT_AVAILABLE = 11, "slave_not_available";
        FLUSH_SLAVE_TIMEOUT = 12, "flush_slave_timeout";
        MESSAGE_ILLEGAL = 13, "message_illegal";
        SERVICE_NOT_AVAILABLE = 14, "service_not_available";
        NO_PERMISSION = 16, "no_permission";
        TOPIC_NOT_EXIST = 17, "topic_not_exist";
        PULL_NOT_FOUND = 19, "pull_not_found";
        PULL_RETRY_IMMEDIATELY = 20, "pull_retry_immediately";
        PULL_OFFSET_MOVED = 21, "pull_offset_moved";
        QUERY_NOT_FOUND = 22, "query_not_found";
        SUBSCRIPTION_PARSE_FAILED = 23, "subscription_parse_failed";
        SUBSCRIPTION_NOT_EXIST = 24, "subscription_not_exist";
        SUBSCRIPTION_NOT_LATEST = 25, "subscription_not_latest";
        GROUP_NOT_EXIST = 26, "subscription_group_not_exist";
        INVALID_PARAMETER = 29, "invalid_parameter";
        CONSUMER_NOT_ONLINE = 206, "consumer_not_online";
        CONSUMER_TIMEOUT = 207, "consume_msg_timeout";
        NO_MESSAGE = 208, "no_message";
        POLLING_FULL = 209, "polling_full";
        POLLING_TIMEOUT = 210, "polling_timeout";
        FLOW_CONTROL = 215, "flow_control";
        ILLEGAL_OPERATION = 604, "illegal_operation";
        GO_AWAY = 1500, "go_away";
        /// To a handshake between Gantry's servers: begin again, over TLS.
        USE_TLS = 30_000, "gantry_use_tls";
    }
}
