//! Files as people write them.

use crate::host::Host;
use crate::{BrokerConfig, ConfigError};

const PLAIN: &str = "brokerName=broker-b\nflushDiskType=SYNC_FLUSH\nnamesrvAddr=a:1;b:2\nlongPollingEnable=false\n";

fn parse(text: &str) -> Result<BrokerConfig, ConfigError> {
    BrokerConfig::parse_on(&Host::loopback(), text, &[]).map(|(config, _)| config)
}

#[test]
fn every_way_to_write_a_file_gives_the_same_settings() {
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \t\n\n  "),
        ("\n", "\u{a0}\n\u{3000}\u{200b}"),
        ("\n", "\n\u{feff}"),
        ("\n", "\n  # 刷盘方式 C:\\users \u{fffd}\\\n! été\n"),
        ("=", " = "),
        ("=", ": "),
        ("=", "\t"),
        ("=", "\u{a0}=\u{a0}"),
        (";", ";\\\n    "),
        (";", "; \\ \r\n\t"),
        ("SYNC_FLUSH", "Sync_flush"),
        ("false", "FALSE"),
    ] {
        assert_eq!(parse(&PLAIN.replace(from, to)), Ok(parse(PLAIN).unwrap()), "{to:?}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_cure() {
    for (line, cure) in [
        ("FlushDiskType=SYNC_FLUSH", "did you mean flushDiskType?"),
        ("flushDiskType=SYNC-FLUSH", "did you mean SYNC_FLUSH?"),
        ("brokerRole=ASYNC_MASTR", "did you mean ASYNC_MASTER?"),
        ("autoCreateTopicEnable=flase", "did you mean false?"),
        ("storePathRootDir=/data  # the big disk", "a line of its own"),
        ("storePathRootDir=/\u{fffd}\u{fffd}", "not UTF-8"),
        ("storePathRootDir=\"/data\"", "plain path"),
        ("storePathRootDir=~/store", "plain path"),
        ("storePathRootDir=${user.home}/store", "plain path"),
        ("storePathRootDir=D:/store", "plain path"),
        ("flush_disk_type=SYNC_FLUSH", "did you mean flushDiskType?"),
        ("rocketmq.flushDiskType=SYNC_FLUSH", "did you mean flushDiskType?"),
        ("diskFlushType=SYNC_FLUSH", "did you mean flushDiskType?"),
        ("autoCreateTopic=false", "did you mean autoCreateTopicEnable?"),
        ("enableAcl=true", "did you mean aclEnable?"),
        ("sslOnly=true", "unknown key"),
        ("gantryColour=red", "unknown key"),
        ("third.example.com:9876", "unknown key"),
        ("// the role", "starts with #"),
    ] {
        let error = parse(&format!("# note\r\nnamesrvAddr=a:1;\\\r\n b:2\r\n\r\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("line 5: ") && error.contains(cure), "{error}");
    }
}

#[test]
fn lines_that_apache_passes_over_are_warned_of_and_change_nothing() {
    for key in [
        "enableVipChannel",
        "pullRequestHoldMillis",
        "vipChannelEnabled",
        "rocketmq.config.isVIPChannel",
        "mapedFileSizeConsumeQueue",
        "mapedFileSizeCommitLog",
    ] {
        let text = format!("{PLAIN}{key} = 3000000");
        let (config, warnings) = BrokerConfig::parse_on(&Host::loopback(), &text, &[]).unwrap();
        assert_eq!(Ok(config), parse(PLAIN));
        assert!(matches!(&warnings[..], [it] if it.contains(key) && it.contains("no effect")), "{warnings:?}");
    }
    let typed = [("enableVipChannel".to_owned(), "false".to_owned())];
    assert!(BrokerConfig::parse_on(&Host::loopback(), "", &typed).is_err());
}

#[test]
fn a_ratio_may_have_its_percent_sign() {
    assert_eq!(parse("diskMaxUsedSpaceRatio=88 %").unwrap().retention.get().disk_max_used_space_ratio, 88);
    assert!(parse("diskMaxUsedSpaceRatio=0.88%").is_err() && parse("fileReservedTime=48%").is_err());
}

#[test]
fn a_path_can_hold_a_hash() {
    assert_eq!(parse(r"storePathRootDir=/a#b \#c").unwrap().store_path_root_dir.to_str(), Some("/a#b #c"));
}

#[test]
fn the_file_that_tutorials_pass_around_loads() {
    let text = "brokerClusterName=rocketmq-cluster\nbrokerName=broker-a\nbrokerId=0\nnamesrvAddr=ns1:9876;ns2:9876\n\
                defaultTopicQueueNums=4\nlistenPort=10911\ndeleteWhen=04\nfileReservedTime=120\n\
                mapedFileSizeCommitLog=1073741824\nmapedFileSizeConsumeQueue=300000\ndiskMaxUsedSpaceRatio=88\n\
                maxMessageSize=65536\nstorePathRootDir=/store\nstorePathCommitLog=/store/commitlog\n\
                storePathConsumeQueue=/store/consumequeue\nstorePathIndex=/store/index\n\
                storeCheckpoint=/store/checkpoint\nabortFile=/store/abort";
    assert_eq!(parse(text).unwrap().max_message_size, 65_536);
}
