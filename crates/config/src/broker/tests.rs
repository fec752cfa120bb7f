use super::*;

fn parse(text: &str) -> Result<(BrokerConfig, Vec<String>), ConfigError> {
    BrokerConfig::parse_on(&Host::loopback(), text, &[])
}

fn error(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn an_empty_file_gives_upstreams_ports_and_durability() {
    let (config, warnings) = parse("").unwrap();
    assert_eq!((config.listen_port, config.ha_listen_port), (10911, 10912));
    assert_eq!(format!("{} {}", config.broker_role, config.flush_disk_type), "ASYNC_MASTER ASYNC_FLUSH");
    assert_eq!((config.managed, warnings), (None, vec![]));
}

#[test]
fn a_file_as_people_write_it_loads() {
    let text = "\u{feff}brokerName = broker-b \t\r\n# C:\\users\\me 主节点\\\r\nbrokerRole: sync_master\r\n\
                namesrvAddr=a:1;\\\r\n   [::1]:2; \r\nlistenPort 2000\r\nautoCreateTopicEnable=FALSE\r\n\
                storePathRootDir=/数据\r\nmappedFileSizeConsumeQueue=30";
    let (config, warnings) = parse(text).unwrap();
    assert_eq!(config.broker_name, "broker-b");
    assert_eq!(config.broker_role, BrokerRole::SyncMaster);
    assert_eq!(config.namesrv_addr, ["a:1", "[::1]:2"]);
    assert_eq!(config.peer_address(), "127.0.0.1:2001");
    assert_eq!(config.store_path_root_dir, PathBuf::from("/数据"));
    assert_eq!(config.mapped_file_size_consume_queue, 40);
    assert!(!config.auto_create_topic_enable.get() && warnings.is_empty());
}

#[test]
fn an_override_beats_the_file_which_beats_the_environment() {
    let host = Host { name_servers: "env:1".into(), ..Host::loopback() };
    let servers = |text, overrides: &[_]| BrokerConfig::parse_on(&host, text, overrides).unwrap().0.namesrv_addr;
    assert_eq!(servers("", &[]), ["env:1"]);
    assert_eq!(servers("namesrvAddr=file:1", &[]), ["file:1"]);
    assert_eq!(servers("namesrvAddr=file:1", &[("namesrvAddr".into(), "flag:1".into())]), ["flag:1"]);
}

#[test]
fn an_upstream_key_without_effect_warns_once() {
    let (_, warnings) = parse("sendMessageThreadPoolNums=4\nsendMessageThreadPoolNums=8\naclEnable=false").unwrap();
    assert_eq!(warnings, ["sendMessageThreadPoolNums has no effect in Gantry"]);
}

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_spelling() {
    assert_eq!(
        error("\n# x\nflushDiskTyp=SYNC_FLUSH"),
        r#"line 3: unknown key "flushDiskTyp"; did you mean flushDiskType?"#
    );
    assert_eq!(error("zzzzzzzz 1"), r#"line 1: unknown key "zzzzzzzz""#);
}

#[test]
fn a_bad_or_unsupported_value_names_its_key() {
    for line in [
        "flushDiskType=SYNC",
        "listenPort=70000",
        "brokerIP1=0.0.0.0",
        "brokerIP1=10.0.0.256",
        "brokerIP1=10.0.0.1:10911",
        "brokerName=",
        "namesrvAddr=a:1,b:2",
        "mappedFileSizeCommitLog=1000",
        "sendMessageThreadPoolNums=many",
        "storePathCommitLog=/a,/b",
        "authenticationEnabled=TRUE",
        "aclEnable=true",
        "gantryAclFile=/acl.yml",
        "aclEnable=yes",
        "enableControllerMode=true",
        "storeType=defaultRocksDB",
        "gantryMember=nameless",
        "gantryGroupListenPort=1",
        "haListenPort=10909",
        "brokerId=1",
    ] {
        assert!(error(line).starts_with(&format!("line 1: {line}: ")), "{}", error(line));
    }
}

#[test]
fn a_slave_needs_an_id_and_a_way_to_its_master() {
    assert!(error("brokerRole=SLAVE\nnamesrvAddr=a:1").contains("brokerId above 0"));
    assert!(error("brokerRole=SLAVE\nbrokerId=1").contains("haMasterAddress"));
    assert_eq!(parse("brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=m:10912").unwrap().0.broker_id, 1);
}

#[test]
fn a_member_takes_its_ordinal_from_its_name() {
    let managed = parse("gantryMember=orders-broker-a-12").unwrap().0.managed.unwrap();
    assert_eq!((managed.ordinal, managed.group_listen_port), (12, 10913));
}

#[test]
fn a_broker_bound_to_one_address_advertises_it() {
    assert_eq!(parse("bindAddress=::1").unwrap().0.client_address(), "[::1]:10911");
}
