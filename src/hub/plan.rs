//! What is fixed while a hub runs, and how it is squared with the stored data at the start.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::error::{HubError, Result};
use super::jobs::JobNumber;
use super::routing::{ChildId, Routing};
use super::settings::{HubSettings, Mode};
use super::store::Change;
use super::{aggregation, trail};
use crate::consolidate::{Graph, Rules};
use crate::machine::random_hex;
use crate::sql::Sql;

pub(super) struct Plan {
    /// Made up when the data folder is, and part of every job id and request key.
    pub id: String,
    pub reference_field: String,
    pub routing: Routing,
    pub rules: Option<Rules>,
}

/// The part of the hub's id that starts a job's.
const JOB_PREFIX_CHARS: usize = 6;

impl Plan {
    /// All that can be checked without the stored data.
    pub fn check(settings: &HubSettings) -> Result<Option<Rules>, String> {
        let names: Vec<_> = settings.children.iter().map(|child| child.name.as_str()).collect();
        if names.is_empty() {
            return Err("a hub needs a child; add a [[child]] table to its settings".into());
        }
        let mut seen = BTreeSet::new();
        for name in &names {
            if name.is_empty() || name.contains(|c: char| c == ',' || c.is_control()) {
                return Err("each [[child]] needs a `name`, with no comma in it".into());
            }
            if !seen.insert(name) {
                return Err(format!("two children are named `{name}`"));
            }
        }
        if settings.hub.reference.is_empty() {
            return Err("[hub]: `reference` must name a field".into());
        }
        Routing::check(&settings.distribute, &settings.children)?;
        let compile = |rules| Rules::compile(rules, &settings.hub.reference, &names);
        settings.consolidate.as_ref().map(compile).transpose()
    }

    pub fn adopt(
        change: &Change<'_>,
        settings: &HubSettings,
        rules: Option<Rules>,
    ) -> Result<Self> {
        let id = identity(change, &settings.hub.reference)?;
        trail::set_kept(change, settings.tracking.backend.is_some())?;
        let children = child_ids(change, settings)?;
        if let Some((name, documents)) = Graph::type_without_rules(change, rules.as_ref())? {
            return Err(HubError::Settings(format!(
                "{documents} documents of the type `{name}` are stored, and it has no rules; keep \
                 [consolidate.types.{name}] until they are deleted (with no `forward`, they are withdrawn)"
            )));
        }
        let routing = Routing::new(
            &settings.distribute,
            &id,
            children.iter().copied().zip(&settings.children),
        );
        let plan = Self { id, reference_field: settings.hub.reference.clone(), routing, rules };
        aggregation::adopt_rules(change, &plan)?;
        Ok(plan)
    }

    pub fn graph<'a>(&'a self, db: &'a Connection) -> Option<Graph<'a>> {
        self.rules.as_ref().map(|rules| Graph { db, rules })
    }

    pub fn graph_or_not_found<'a>(&'a self, db: &'a Connection) -> Result<Graph<'a>> {
        let why = "this hub has no [consolidate] table, and stores no documents";
        self.graph(db).ok_or_else(|| HubError::NotFound(why.into()))
    }

    /// A hub that starts afresh must not be taken to know the jobs of the one before it.
    pub fn job_id(&self, job: JobNumber) -> String {
        format!("{}-{}", self.job_prefix(), job.0)
    }

    /// A person may leave out the prefix.
    pub fn job_number(&self, id: &str) -> Option<JobNumber> {
        let number = id.strip_prefix(self.job_prefix()).and_then(|rest| rest.strip_prefix('-'));
        number.unwrap_or(id).parse().ok().map(JobNumber)
    }

    fn job_prefix(&self) -> &str {
        self.id.get(..JOB_PREFIX_CHARS).unwrap_or(&self.id)
    }
}

/// The hub's id. Refuses another reference field once there is data.
fn identity(db: &Connection, reference_field: &str) -> Result<String> {
    let Some((id, stored)) =
        db.row::<(String, String)>("SELECT id, reference_field FROM hub", [])?
    else {
        let id = random_hex(8)?;
        db.run("INSERT INTO hub (id, reference_field) VALUES (?, ?)", (&id, reference_field))?;
        return Ok(id);
    };
    let in_use =
        "SELECT 1 FROM blocks UNION ALL SELECT 1 FROM placements UNION ALL SELECT 1 FROM documents";
    if stored != reference_field && db.finds(in_use, [])? {
        return Err(HubError::Settings(format!(
            "the stored documents have their reference in `{stored}`, and not `{reference_field}`; \
             set `reference` back, or use a new data_dir"
        )));
    }
    db.run("UPDATE hub SET reference_field = ?", [reference_field])?;
    Ok(id)
}

/// In the order of the settings. Refuses to go on without a child that is still needed.
fn child_ids(db: &Connection, settings: &HubSettings) -> Result<Vec<ChildId>> {
    let stored: Vec<(ChildId, String, i64)> =
        db.rows("SELECT id, name, documents FROM children", [])?;
    for (id, name, documents) in &stored {
        let is_owed = "SELECT 1 FROM parcels WHERE child = ?1
                       UNION ALL SELECT 1 FROM leftovers WHERE child = ?1";
        if settings.children.iter().all(|child| child.name != *name)
            && (*documents > 0 || db.finds(is_owed, [id])?)
        {
            return Err(HubError::Settings(format!(
                "the child `{name}` holds {documents} documents or has work waiting, and is missing from the \
                 settings; put it back, or run `chunkrelay retire {name}` with the same settings to list them and let it go"
            )));
        }
    }
    let is_behind = settings.distribute.mode == Mode::Mirror
        && stored.iter().any(|(.., documents)| *documents > 0);
    let id_of = |name: &String| {
        let known = stored.iter().find(|(_, stored, _)| stored == name);
        if is_behind && known.is_none_or(|(.., documents)| *documents == 0) {
            tracing::warn!(
                event = "new_mirror",
                child = name,
                "the child `{name}` is a new mirror, and gets only later operations; push the documents again to fill it"
            );
        }
        if let Some((id, ..)) = known {
            return Ok(*id);
        }
        db.run("INSERT INTO children (name) VALUES (?)", [name])?;
        Ok(ChildId(db.last_insert_rowid()))
    };
    settings.children.iter().map(|child| id_of(&child.name)).collect()
}
