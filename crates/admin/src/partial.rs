//! Asks every broker group one question, and names those that give no answer instead of waiting for them.

use std::time::Duration;

use futures::future::join_all;
use gantry_protocol::body::BrokerData;
use gantry_protocol::code::{request, response};
use gantry_protocol::{ClientError, Frame, RemotingClient};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::error::{Context, Result, is_denial, is_untrusted};
use crate::status::ANSWER_TIMEOUT;

/// For a broker that shows that it is alive, but has a great deal to list.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_PERIOD: Duration = Duration::from_secs(1);

/// A broker group whose part an answer lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Missing {
    pub broker_name: String,
    pub reason: String,
    /// Its brokers are Apache's, or of an earlier release.
    #[serde(skip)]
    pub is_unsupported: bool,
}

pub(crate) struct Answers<T> {
    /// Each with its broker group's name.
    pub given: Vec<(String, T)>,
    pub missing: Vec<Missing>,
}

impl<T> Answers<T> {
    /// A sentence for each broker group that is missing.
    pub fn gaps(&self) -> Vec<String> {
        self.missing.iter().map(|it| format!("{} is left out: {}.", it.broker_name, it.reason)).collect()
    }
}

/// Asks each group's master, or else a slave. Fails only if one denies access or is not trusted.
pub(crate) async fn ask_each<T>(
    cluster: &Cluster,
    groups: &[BrokerData],
    call: impl AsyncFn(&RemotingClient) -> Result<T, ClientError>,
) -> Result<Answers<T>> {
    let ask = async |group: &BrokerData| Some(ask_briefly(cluster, group.broker_addrs.values().next()?, &call).await);
    let mut answers = Answers { given: Vec::new(), missing: Vec::new() };
    for (group, outcome) in groups.iter().zip(join_all(groups.iter().map(ask)).await) {
        let broker_name = group.broker_name.clone();
        let (reason, is_unsupported) = match outcome {
            Some(Ok(answer)) => {
                answers.given.push((broker_name, answer));
                continue;
            }
            Some(Err(error)) if is_denial(&error) || is_untrusted(&error) => return Err(error).context(broker_name),
            Some(Err(error)) if error.code() == Some(response::NOT_SUPPORTED) => {
                ("its brokers are Apache's or of an earlier release, and cannot tell this".into(), true)
            }
            Some(Err(error)) => (error.to_string(), false),
            None => ("none of its members has registered".into(), false),
        };
        answers.missing.push(Missing { broker_name, reason, is_unsupported });
    }
    Ok(answers)
}

/// Tries a second time only if the connection was closed, as one is that was kept across a failover.
pub(crate) async fn ask_briefly<T>(
    cluster: &Cluster,
    address: &str,
    call: impl AsyncFn(&RemotingClient) -> Result<T, ClientError>,
) -> Result<T, ClientError> {
    let watched = async |client: &RemotingClient| {
        let patient = client.with_timeout(BUSY_TIMEOUT);
        tokio::select! {
            answer = call(&patient) => answer,
            silence = silence_of(client) => Err(silence),
        }
    };
    let attempt = async || cluster.at(address, &watched).await;
    let attempts = async {
        match attempt().await {
            Err(ClientError::Closed(_)) => attempt().await,
            Err(error) if error.code() == Some(response::GO_AWAY) => attempt().await,
            outcome => outcome,
        }
    };
    // The limits above have a silent connection given up. This one covers connecting.
    let waited = BUSY_TIMEOUT + ANSWER_TIMEOUT + cluster.dialer.tunnel_allowance();
    timeout(waited, attempts).await.unwrap_or_else(|_| Err(ClientError::Timeout { address: address.into(), waited }))
}

/// Returns once the broker leaves a question unanswered that takes it no work. Any reply will do.
async fn silence_of(client: &RemotingClient) -> ClientError {
    loop {
        sleep(PROBE_PERIOD).await;
        if let Err(error) = client.with_timeout(ANSWER_TIMEOUT).call(Frame::request(request::GROUP_STATUS)).await {
            return error;
        }
    }
}
