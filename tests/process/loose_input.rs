//! Requests and settings in the forms that other clients and real files have.

use gantry_harness::{Calls, Server, numbered};
use gantry_protocol::code::{request, response};
use gantry_protocol::header::SendMessage;
use gantry_protocol::{Frame, Language};

use crate::{GANTRY, TOPIC, assert_refused, lone_broker};

#[tokio::test]
async fn a_request_that_cannot_be_parsed_is_logged_with_its_client_but_not_every_time() {
    let (broker, _) = lone_broker(&[]).await;
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    let heartbeat = r#"{"consumerDataSet":[{"subscriptionDataSet":[{"subVersion":"new"}]}]}"#;
    for (mut server, request, cause) in [
        (broker, Frame::request(request::HEARTBEAT).with_body(heartbeat), "subVersion: invalid type"),
        (name_server, Frame::request(request::ROUTE), "lacks the field topic"),
    ] {
        let (client, request) = (server.client().await, Frame { language: Language(1), version: 63, ..request });
        let started = std::time::Instant::now();
        for _ in 0..300 {
            assert_refused(client.ask(request.clone()).await, response::INVALID_PARAMETER, cause);
        }
        let (log, most) = (server.process().log(), 101 + started.elapsed().as_secs() as usize);
        let lines: Vec<_> = log.lines().filter(|line| line.contains("could not parse a request")).collect();
        assert!((1..=most).contains(&lines.len()), "{log}");
        assert!([cause, "CPP", "version=63"].iter().all(|part| lines[0].contains(part)), "{log}");
    }
}

#[tokio::test]
async fn a_store_made_with_sizes_that_apache_ignores_opens_whole_and_gets_apaches_queue_files() {
    let (mut broker, client) =
        lone_broker(&["mappedFileSizeConsumeQueue=200", "mappedFileSizeCommitLog=1048576"]).await;
    let bodies = numbered(0..25);
    for body in &bodies {
        client.ask(SendMessage::new(TOPIC, 0, "").to_frame().with_body(body.clone())).await.unwrap();
    }
    let queue = broker.store().join("consumequeue").join(TOPIC).join("0");
    let sizes = || -> Vec<u64> {
        std::fs::read_dir(&queue).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect()
    };
    assert!(broker.process().terminate().await.success());
    assert_eq!(sizes(), [200; 3]);

    let file = std::path::PathBuf::from(&broker.arguments()[2]);
    let old_spelling = std::fs::read_to_string(&file).unwrap().replace("mappedFileSize", "mapedFileSize");
    std::fs::write(&file, old_spelling).unwrap();
    broker.start().await;

    assert_eq!(broker.client().await.read_queue(TOPIC, 0).await.unwrap(), bodies);
    assert!(broker.process().terminate().await.success());
    assert_eq!(sizes(), [6_000_000]);
}
