//! Gantry's own requests for the facts about a consumer group, a message and the messages that wait.

use gantry_engine::diagnosis::Diagnostics;
use gantry_protocol::header::ShowGroup;

use crate::call::Call;
use crate::failure::Answer;

pub async fn group(diagnostics: &Diagnostics, call: &Call<'_>) -> Answer {
    let ShowGroup { group } = call.frame.header()?;
    let evidence = diagnostics.group(call.caller, group).await?;
    call.reply_off_thread(|| evidence).await
}

pub async fn trail(diagnostics: &Diagnostics, call: &Call<'_>) -> Answer {
    let trail = diagnostics.trail(call.caller, call.frame.json()?).await?;
    call.reply_off_thread(|| trail).await
}

pub async fn count_waiting(diagnostics: &Diagnostics, call: &Call<'_>) -> Answer {
    let counts = diagnostics.count_waiting(call.caller, call.frame.json()?).await?;
    call.reply_off_thread(|| counts).await
}

pub async fn list_waiting(diagnostics: &Diagnostics, call: &Call<'_>) -> Answer {
    let page = diagnostics.list_waiting(call.caller, call.frame.json()?).await?;
    call.reply_off_thread(|| page).await
}

pub async fn cancel_timer(diagnostics: &Diagnostics, call: &Call<'_>) -> Answer {
    Ok(call.success().with_json(&diagnostics.cancel_timer(call.caller, call.frame.json()?).await?))
}
