//! Shows the users and their rights in the terms of Apache's ACL 2.0. No reply holds a secret.

use std::sync::Arc;

use gantry_access::{Rule, User, Users};
use gantry_engine::users::UserFile;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::Answer;

const SUBJECT: &str = "User:";

pub fn show_user(file: &UserFile, call: &Call<'_>) -> Answer {
    Ok(call.success().with_json(&describe(&*named(file, field(call, "username"))?)))
}

pub fn list_users(file: &UserFile, call: &Call<'_>) -> Answer {
    let users = users(file)?;
    Ok(call.success().with_json(&Vec::from_iter(matching(&users, field(call, "filter")).map(describe))))
}

pub fn show_rights(file: &UserFile, call: &Call<'_>) -> Answer {
    let subject = field(call, "subject");
    let user = named(file, subject.strip_prefix(SUBJECT).unwrap_or(subject))?;
    Ok(call.success().with_json(&rights(&user, "")))
}

pub fn list_rights(file: &UserFile, call: &Call<'_>) -> Answer {
    let (users, subject) = (users(file)?, field(call, "subjectFilter"));
    let users = matching(&users, subject.strip_prefix(SUBJECT).unwrap_or(subject));
    Ok(call.success().with_json(&Vec::from_iter(users.filter_map(|user| rights(user, field(call, "resourceFilter"))))))
}

/// For a name server. Whoever has opened the file is an administrator, if there are users.
pub fn confirm_admin(file: &UserFile, call: &Call<'_>) -> Answer {
    users(file).map_err(|refusal| Refusal::new(response::NO_PERMISSION, refusal.remark))?;
    Ok(call.success())
}

fn field<'a>(call: &'a Call<'_>, key: &str) -> &'a str {
    call.frame.fields.get(key).unwrap_or_default()
}

fn users(file: &UserFile) -> Result<Arc<Users>, Refusal> {
    let remark = "this broker has no users: set spec.auth.enabled of the RocketCluster and create a RocketUser, or set \
                  aclEnable on a broker that is run by hand";
    file.current().ok_or_else(|| Refusal::new(response::SYSTEM_ERROR, remark))
}

fn named(file: &UserFile, name: &str) -> Result<Arc<User>, Refusal> {
    let user = users(file)?.get(name).cloned();
    user.ok_or_else(|| Refusal::invalid(format!("there is no user {name:.255?}")))
}

fn matching<'a>(users: &'a Users, part: &str) -> impl Iterator<Item = &'a User> + use<'a> {
    let mut found: Vec<&User> = users.all().map(|user| &**user).filter(|user| user.name().contains(part)).collect();
    found.sort_by(|one, other| one.name().cmp(other.name()));
    found.into_iter()
}

/// Without even a mask for the password, which `mqadmin copyUser` would make the copy's real one.
fn describe(user: &User) -> Value {
    let kind = if user.is_admin() { "Super" } else { "Normal" };
    json!({"username": **user.name(), "userType": kind, "userStatus": "enable"})
}

/// `None` if the user has no rule whose resource contains `part`.
fn rights(user: &User, part: &str) -> Option<Value> {
    let rules: Vec<_> = user.rules().into_iter().filter(|rule| rule.resource.contains(part)).collect();
    let entry = |rule: &Rule| {
        let decision = if rule.allows { "Allow" } else { "Deny" };
        json!({"resource": rule.resource, "actions": rule.actions, "sourceIps": [], "decision": decision})
    };
    let policy = |(kind, is_default)| {
        let entries: Vec<_> = rules.iter().filter(|rule| rule.is_default == is_default).map(entry).collect();
        (!entries.is_empty()).then(|| json!({"policyType": kind, "entries": entries}))
    };
    let policies: Vec<_> = [("Custom", false), ("Default", true)].into_iter().filter_map(policy).collect();
    (!policies.is_empty()).then(|| json!({"subject": format!("{SUBJECT}{}", user.name()), "policies": policies}))
}
