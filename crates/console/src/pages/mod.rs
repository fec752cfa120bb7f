//! The views and actions. A view is a function that fetches and one that draws, and an action is a form and a function
//! that acts.

mod archive;
mod body;
mod brokers;
mod browse;
mod clients;
mod dead_letters;
mod group;
mod group_changes;
mod groups;
mod input;
mod message;
mod overview;
mod reset;
mod send;
mod topic;
mod topic_changes;
mod topics;
mod waiting;

use crate::routes::Routes;
use crate::sign_in;

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    for add in [
        sign_in::add,
        overview::add,
        brokers::add,
        topics::add,
        topic::add,
        topic_changes::add,
        browse::add,
        message::add,
        send::add,
        groups::add,
        group::add,
        group_changes::add,
        reset::add,
        dead_letters::add,
        waiting::add,
        clients::add,
        archive::add,
    ] {
        add(&mut routes);
    }
    routes
}
