//! One series of the engine's statistics over the last minute, hour and day.

use gantry_engine::stats;
use gantry_engine::stats::{Meter, Stats, Stretch, Tally};
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use gantry_protocol::header::ViewStats;
use gantry_store::PendingQueue;
use serde_json::json;

use crate::call::Call;
use crate::failure::Answer;

pub fn view(counted: &Stats, call: &Call<'_>) -> Answer {
    let ViewStats { name, key } = call.frame.header()?;
    let unknown = || Refusal::new(response::SYSTEM_ERROR, format!("there are no figures for {name:.40} of {key:.255}"));
    let (series, unit) = name.rsplit_once('_').ok_or_else(unknown)?;
    let part: fn(Tally) -> u64 = match unit {
        "NUMS" => |tally| tally.messages,
        "SIZE" => |tally| tally.bytes,
        _ => return Err(unknown().into()),
    };
    let meter = meter(counted, series, &key).ok_or_else(unknown)?;
    let figures = |stretch: Stretch| {
        let sum = part(stretch.tally);
        json!({"sum": sum, "tps": stretch.per_second(part), "avgpt": sum as f64 / stretch.tally.operations.max(1) as f64})
    };
    let now = stats::now();
    Ok(call.success().with_json(&json!({
        "statsMinute": figures(meter.minute.all(now)),
        "statsHour": figures(meter.hour.all(now)),
        "statsDay": figures(meter.day.all(now)),
    })))
}

fn meter(stats: &Stats, series: &str, key: &str) -> Option<Meter> {
    match series {
        "TOPIC_PUT" => {
            // `mqadmin exportMetrics` asks for the topics in which messages wait on Apache's broker.
            let topic = match key {
                "RMQ_SYS_TRANS_HALF_TOPIC" => PendingQueue::Transactions.topic(),
                "SCHEDULE_TOPIC_XXXX" => PendingQueue::Timers.topic(),
                _ => key,
            };
            stats.stored().topics.get(topic).map(|meter| Meter::clone(meter))
        }
        "GROUP_GET" => {
            let (topic, group) = key.split_once('@')?;
            stats.served().of(topic, group).cloned()
        }
        "BROKER_PUT" => Some(stats.stored().broker.meter.clone()),
        "BROKER_GET" => Some(stats.served().broker.meter.clone()),
        _ => None,
    }
}
