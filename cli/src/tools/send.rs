//! `gantry send`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Args;
use gantry_admin::draft::{self, Delay, Draft};
use gantry_protocol::MAX_FRAME_BYTES;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::cluster::ClusterArgs;
use crate::output::Output;
use crate::servers::key_value;

/// No broker can take more: the header needs room in the frame too.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - (256 << 10);

#[derive(Args)]
pub struct SendArgs {
    /// The topic, which is created if the brokers allow it
    topic: String,
    /// One message each [default: each line of stdin that is not empty]
    #[arg(value_name = "BODY")]
    bodies: Vec<String>,
    /// Send a file's bytes as one message, or with - all of stdin; may be repeated
    #[arg(long = "file", value_name = "PATH", conflicts_with = "bodies")]
    files: Vec<PathBuf>,
    /// Deliver after a delay such as 90s or 2h, or at a time such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN")]
    delay: Option<Delay>,
    /// Only to this queue [default: to each in turn]
    #[arg(long, value_name = "ID")]
    queue: Option<u32>,
    /// Only to this broker group; needed with --queue if the topic is on several
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// To the one queue of this key, so that its messages stay in order
    #[arg(long, visible_alias = "message-group", value_name = "KEY", conflicts_with_all = ["queue", "broker", "delay"])]
    sharding_key: Option<String>,
    /// The tag that consumers filter by
    #[arg(long)]
    tag: Option<String>,
    /// A key to look the message up by; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = key_value)]
    properties: Vec<(String, String)>,
    /// Send each message this many times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: SendArgs) -> Result<()> {
    let SendArgs { topic, bodies, files, tag, keys, properties, delay, queue, broker, sharding_key, count, .. } = args;
    let (draft, output) = (Draft { topic, tag, keys, properties, delay, broker, queue, sharding_key }, args.output);
    // What cannot be sent stops the command before anything else is.
    draft.check()?;
    bodies.iter().try_for_each(|body| draft::check_body(body.as_bytes()))?;
    let files: Vec<_> = files.iter().map(|path| read_file(path)).collect::<Result<_>>()?;
    let cluster = args.cluster.open().await?;
    let mut sender = draft.sender(&cluster).await?;
    let mut send = async |body: Bytes| {
        for _ in 0..count {
            let receipt = sender.send(body.clone()).await?;
            output.show(&receipt, || {
                let place = format!("sent {} to {} queue {}", receipt.msg_id, receipt.broker_name, receipt.queue_id);
                match receipt.queue_offset {
                    Some(offset) => format!("{place} at offset {offset}"),
                    None => format!("{place}, where it gets its offset once it is due"),
                }
            })?;
        }
        anyhow::Ok(())
    };
    if bodies.is_empty() && files.is_empty() {
        if std::io::stdin().is_terminal() {
            eprintln!("Type one message a line, and end with Ctrl-D.");
        }
        let mut input = BufReader::new(tokio::io::stdin());
        while let Some(line) = next_line(&mut input).await? {
            send(line).await?;
        }
    }
    for body in bodies.into_iter().map(Bytes::from).chain(files) {
        send(body).await?;
    }
    Ok(())
}

/// The bytes as they are.
fn read_file(path: &Path) -> Result<Bytes> {
    let (name, mut body) = (path.display(), Vec::new());
    let input: std::io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(path).map(|it| Box::new(it) as _)
    };
    let read = input.and_then(|input| input.take(MAX_BODY_BYTES as u64).read_to_end(&mut body));
    let length = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(length < MAX_BODY_BYTES, "{name} is too large for a message: over {MAX_BODY_BYTES} bytes");
    ensure!(length > 0, "{name} is empty, and a message's body cannot be");
    Ok(body.into())
}

/// The next line that is not empty, without its ending. It need not be text.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Bytes>> {
    loop {
        let mut line = Vec::new();
        let length =
            input.take(MAX_BODY_BYTES as u64).read_until(b'\n', &mut line).await.context("cannot read stdin")?;
        ensure!(length < MAX_BODY_BYTES, "a line of stdin is too long for a message: over {MAX_BODY_BYTES} bytes");
        if length == 0 {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if !line.is_empty() {
            return Ok(Some(line.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_lose_their_endings_and_nothing_else() {
        let mut input = b" a \r\n\n\r\n\xff".as_slice();
        assert_eq!(next_line(&mut input).await.unwrap().unwrap(), " a ");
        assert_eq!(next_line(&mut input).await.unwrap().unwrap(), b"\xff".as_slice());
        assert_eq!(next_line(&mut input).await.unwrap(), None);
    }
}
