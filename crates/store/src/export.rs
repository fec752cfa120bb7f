//! `config/*.json`: the catalog in upstream's shapes, for people, tools and Apache's broker. Gantry never reads them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gantry_model::settings::{DataVersion, GroupTable, TopicTable};
use gantry_model::{fastjson, now_millis};
use parking_lot::RwLock;
use serde::Serialize;

use crate::catalog::Versions;
use crate::{Catalog, Result, disk};

pub(crate) struct Exports {
    dir: PathBuf,
    /// All zero at first, which no open catalog is, so each run writes every file once.
    written: Versions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OffsetTable {
    data_version: DataVersion,
    /// By `topic@group` and queue.
    offset_table: BTreeMap<String, BTreeMap<u32, u64>>,
}

impl Exports {
    pub fn new(root: &Path) -> Exports {
        Exports { dir: root.join("config"), written: Versions::default() }
    }

    pub fn write_changed(&mut self, catalog: &RwLock<Catalog>) -> Result<()> {
        if catalog.read().versions == self.written {
            return Ok(());
        }
        // A copy is much quicker than an export, and the lock holds up the writer.
        let catalog = catalog.read().clone();
        let versions = catalog.versions;
        if versions.topics != self.written.topics {
            self.write("topics.json", &topics(&catalog))?;
            self.written.topics = versions.topics;
        }
        if versions.groups != self.written.groups {
            self.write("subscriptionGroup.json", &groups(&catalog))?;
            self.written.groups = versions.groups;
        }
        if versions.offsets != self.written.offsets {
            self.write("consumerOffset.json", &offsets(&catalog))?;
            self.written.offsets = versions.offsets;
        }
        Ok(())
    }

    fn write(&self, name: &str, table: &impl Serialize) -> Result<()> {
        disk::create_dir(&self.dir)?;
        disk::replace(&self.dir.join(name), &fastjson::to_vec(table))
    }
}

fn topics(catalog: &Catalog) -> TopicTable {
    TopicTable {
        data_version: data_version(catalog.versions.topics),
        topic_config_table: catalog.topics().map(|topic| (topic.topic_name.clone(), (**topic).clone())).collect(),
    }
}

fn groups(catalog: &Catalog) -> GroupTable {
    GroupTable {
        data_version: data_version(catalog.versions.groups),
        subscription_group_table: catalog.groups().map(|group| (group.group_name.clone(), (**group).clone())).collect(),
        ..GroupTable::default()
    }
}

fn offsets(catalog: &Catalog) -> OffsetTable {
    let mut offset_table: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for commit in catalog.offsets() {
        offset_table
            .entry(format!("{}@{}", commit.topic, commit.group))
            .or_default()
            .insert(commit.queue, commit.offset);
    }
    OffsetTable { data_version: data_version(catalog.versions.offsets), offset_table }
}

fn data_version(counter: u64) -> DataVersion {
    DataVersion { counter: counter as i64, state_version: 0, timestamp: now_millis() }
}
