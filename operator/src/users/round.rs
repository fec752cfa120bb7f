//! One round of work on a cluster's users.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::admin;
use super::file::{self, Entry, KnownKeys};
use super::keys::{self, Keys, NoKey};
use super::members::Members;
use super::report::{self, State};
use super::store::{self, NotStored};
use super::user::{self, User};
use crate::Context;
use crate::cluster::in_use;
use crate::cluster::objects::Objects;
use crate::kubernetes::{ApiError, Attempt, Events, Kind, Namespace};
use crate::manifests::{secret, users};
use crate::resource::{RocketCluster, UserStatus};
use crate::rounds::{self, Key, Reconciler};

/// Watches report all else that matters.
const AT_REST: Duration = Duration::from_secs(300);
/// So that the statuses of many users do not hold up the next change to the file.
const STATUSES_PER_ROUND: usize = 50;

pub struct Users {
    context: Arc<Context>,
    api: Namespace,
    key: Key,
    keys: Keys,
    members: Members,
    /// The cluster's uid and its last intact secret, which members hold even when their Secret is gone.
    secret: Option<(Option<String>, String)>,
    /// Those of the file that was stored last.
    known: Option<KnownKeys>,
}

impl Reconciler for Users {
    const NAME: &str = "users";
    const KINDS: &[Kind] = &[Kind::RocketUser];

    fn new(context: Arc<Context>, key: Key) -> Self {
        let api = Namespace::new(context.client.clone(), &key.0);
        Self { context, keys: Keys::new(api.clone()), api, key, members: Members::default(), secret: None, known: None }
    }

    async fn round(&mut self, attempt: &Attempt) -> Duration {
        let context = self.context.clone();
        let cache = &context.cache;
        let users = user::ranked(rounds::declared(cache, Kind::RocketUser, &self.key));
        let keys = self.keys.find(&users, cache, &self.key, attempt).await;
        let lacks_a_key = keys.iter().any(Result::is_err);
        let cluster = cache.get(Kind::RocketCluster, &self.key.0, &self.key.1);
        let cluster = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let (entries, state, mut rest) = match cluster.map(|it| DynamicObject::clone(&it).try_parse::<RocketCluster>())
        {
            None => (outside_any_file(keys), State::NoCluster(self.key.1.clone()), AT_REST),
            Some(Err(_)) => return AT_REST,
            Some(Ok(cluster)) => {
                let (cluster, _) = in_use::filled_in(cache, &cluster);
                match self.publish(Objects { cache, cluster: &cluster }, &users, keys, attempt).await {
                    Some(published) => published,
                    None => return keys::POLL,
                }
            }
        };

        let now = Timestamp::now();
        let statuses = users.iter().zip(&entries).filter_map(|(user, entry)| {
            Some((user, report::status(user, entry, &state, now).filter(|status| *status != user.status)?))
        });
        let statuses: Vec<_> = statuses.take(STATUSES_PER_ROUND).collect();
        if lacks_a_key || self.keys.is_polling() || !statuses.is_empty() {
            rest = rest.min(keys::POLL);
        }
        for (user, status) in statuses {
            attempt.check(self.record(user, status).await);
        }
        rest
    }
}

impl Users {
    /// Stores the file and follows it to the members. Also returns how long to rest, or `None` if it is too early to say.
    async fn publish(
        &mut self,
        objects: Objects<'_>,
        users: &[User],
        keys: Vec<Result<String, NoKey>>,
        attempt: &Attempt,
    ) -> Option<(Vec<Entry>, State, Duration)> {
        let (cluster, name) = (objects.cluster, users::file_name(objects.cluster));
        let cached = objects.get(Kind::Secret, &name);
        let is_on = cluster.spec.auth.is_on();
        if !is_on && users.is_empty() && cached.is_none() {
            return Some((Vec::new(), State::AuthOff, AT_REST));
        }
        let live = objects.get(Kind::Secret, &secret::name(cluster)).and_then(|live| secret::read(cluster, &live));
        let remembered = self.secret.take().filter(|(uid, _)| *uid == cluster.metadata.uid);
        self.secret = live.map(|live| (cluster.uid(), live)).or(remembered);
        let Some((_, secret)) = self.secret.clone() else {
            let why = format!("waiting for the Secret {}", secret::name(cluster));
            return Some((outside_any_file(keys), State::NotStored(why), AT_REST));
        };

        let known = self.known.get_or_insert_with(|| {
            file::keys_in(&cached.as_ref().and_then(|it| secret::value(it, users::FILE)).unwrap_or_default())
        });
        let admin = if is_on { admin::account(&self.api, objects, known, attempt).await.ok()? } else { None };
        let file = file::assemble(admin, users, keys, known, &secret);
        if let Err(error) =
            store::ensure(&self.api, &name, cached.as_deref(), |_| users::file(cluster, &file.text)).await
        {
            if let NotStored::Api(error) = &error {
                attempt.note(error);
                if error.lost_race() {
                    return None;
                }
            }
            return Some((file.entries, State::NotStored(error.to_string()), keys::POLL));
        }
        self.known = Some(file.keys);

        // Members that started with spec.auth go on checking keys until they are replaced.
        let credentials = secret::credentials(cluster, &secret);
        let (state, rest) = match self.members.follow(&self.api, objects, &credentials, &file.revision, attempt).await {
            None => (State::InForce, AT_REST),
            Some(lag) => (State::Spreading(lag.why), if lag.is_brief { Duration::ZERO } else { keys::POLL }),
        };
        Some((file.entries, if is_on { state } else { State::AuthOff }, rest))
    }

    async fn record(&self, user: &User, status: UserStatus) -> Result<(), ApiError> {
        let (kind, object) = (Kind::RocketUser, &user.object);
        let mut update = kind.object(&object.name_any(), json!({"status": status}));
        update.metadata.resource_version = object.resource_version();
        self.api.apply_status(kind, &update).await?;

        let was = user.status.condition("Ready").map(|ready| &ready.reason);
        if let Some(ready) = status.condition("Ready").filter(|ready| Some(&ready.reason) != was) {
            let events =
                Events::new(self.api.clone(), object.object_ref(&kind.resource()), &self.context.options.identity);
            let note = format!("RocketUser {}: {}", object.name_any(), ready.message);
            match ready.reason.as_str() {
                "InForce" => events.normal(&ready.reason, &note).await,
                "Pending" | "AuthOff" | "NoCluster" | "WaitingForDeletion" => {}
                trouble => events.warning(trouble, &note).await,
            }
        }
        Ok(())
    }
}

fn outside_any_file(keys: Vec<Result<String, NoKey>>) -> Vec<Entry> {
    keys.into_iter().map(|key| Entry { revision: None, trouble: key.err() }).collect()
}
