//! What Gantry's own tools ask for their lists and charts, and about dead letters.

use gantry_engine::manage::{DeadLetterMarks, DeadLetters, History, Listings};
use gantry_protocol::header::ShowGroup;

use crate::call::Call;
use crate::failure::Answer;

pub async fn list(listings: &Listings, call: &Call<'_>) -> Answer {
    let listing = listings.list(call.caller, call.frame.json()?).await?;
    call.reply_off_thread(|| listing).await
}

pub async fn history(history: &History, call: &Call<'_>) -> Answer {
    let (history, principal, subject) = (history.clone(), call.caller.principal.clone(), call.frame.json()?);
    // It waits while a sample is added.
    let points = call.session.info.budget.off_thread(move || history.of(&principal, &subject)).await?;
    Ok(call.success().with_json(&points))
}

pub async fn dead_letters(letters: &DeadLetters, call: &Call<'_>) -> Answer {
    let ShowGroup { group } = call.frame.header()?;
    Ok(call.success().with_json(&letters.queues(call.caller, &group).await?))
}

pub async fn mark_dead_letters(marks: &DeadLetterMarks, call: &Call<'_>) -> Answer {
    marks.mark(call.caller, call.frame.json()?).await?;
    Ok(call.success())
}
