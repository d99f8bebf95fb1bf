//! The rules of consolidation, checked and compiled.

use std::collections::BTreeMap;

use twox_hash::XxHash3_64;

use super::settings::{Settings, Trigger, TypeSettings};
use crate::jq::Filter;
use crate::records::{Document, text_of};
use crate::sql::row_id;

row_id!(
    /// A short hash of a type's name, so that it needs no table and never changes.
    pub TypeId
);
row_id!(
    /// Likewise of `type.link`.
    pub LinkId
);

fn short_hash(name: &str) -> i64 {
    (XxHash3_64::oneshot(name.as_bytes()) >> 33) as i64
}

pub struct Rules {
    pub(super) reference_field: String,
    pub(super) type_field: String,
    connectors: Option<Vec<String>>,
    pub commit: Trigger,
    pub aggregate: Trigger,
    pub types: Vec<Type>,
}

pub struct Type {
    pub id: TypeId,
    pub name: String,
    pub(super) transform: Option<Filter>,
    pub(super) links: Vec<LinkRule>,
    pub(super) gathers: Vec<Gather>,
    pub(super) aggregate: Option<Filter>,
    /// The names of the children that its aggregates go to.
    pub forward: Vec<String>,
    /// The rules that decide how it is stored, and how it is aggregated, as text to compare.
    pub(super) stored_by: String,
    pub(super) aggregated_by: String,
}

pub(super) struct LinkRule {
    pub id: LinkId,
    pub name: String,
    pub field: String,
}

pub(super) struct Gather {
    pub field: String,
    pub path: Vec<Step>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Step {
    /// `->link`. It may stand for the links of that name on several types, since a link does not
    /// say what type it leads to.
    Out(Vec<LinkId>),
    /// `<-type.link`.
    In(LinkId),
}

type Types = BTreeMap<String, TypeSettings>;

impl Rules {
    pub fn compile(
        settings: &Settings,
        reference_field: &str,
        children: &[&str],
    ) -> Result<Self, String> {
        let all = with_implied(&settings.types);
        let compile = |name: &String| {
            Type::compile(name, &all, children)
                .map_err(|why| format!("[consolidate.types.{name}]: {why}"))
        };
        let types: Vec<_> = all.keys().map(compile).collect::<Result<_, _>>()?;
        let mut ids: Vec<_> = types
            .iter()
            .flat_map(|kind| kind.links.iter().map(|link| link.id.0).chain([kind.id.0]))
            .collect();
        ids.sort_unstable();
        if ids.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err("[consolidate]: two types or links cannot be told apart; rename one".into());
        }
        Ok(Self {
            reference_field: reference_field.into(),
            type_field: settings.type_field.clone(),
            connectors: settings.connectors.clone(),
            commit: settings.commit,
            aggregate: settings.aggregate,
            types,
        })
    }

    /// Whether what comes through this connector is consolidated.
    pub fn covers(&self, connector: Option<&str>) -> bool {
        self.connectors
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| Some(name.as_str()) == connector))
    }

    /// The type that a document names, if there are rules for it.
    pub fn type_of(&self, document: &Document<'_>) -> Option<&Type> {
        let name = text_of(document.fields.get(&self.type_field)?);
        self.types.iter().find(|kind| kind.name == name)
    }

    /// The hub does not start while documents of any other type are stored.
    pub fn get(&self, id: TypeId) -> rusqlite::Result<&Type> {
        self.types
            .iter()
            .find(|kind| kind.id == id)
            .ok_or(rusqlite::Error::IntegralValueOutOfRange(0, id.0))
    }
}

impl Type {
    fn compile(name: &str, types: &Types, children: &[&str]) -> Result<Self, String> {
        let TypeSettings { transform, links, gather, aggregate, forward } = &types[name];
        if let Some(unknown) = forward.iter().find(|child| !children.contains(&child.as_str())) {
            return Err(format!(
                "`forward` names `{unknown}`, which is no child; {}",
                choices(children.iter())
            ));
        }
        let filter = |key: &str, code: &Option<String>, variables: &[&str]| {
            let filter = code.as_ref().map(|code| Filter::compile(code, variables));
            filter.transpose().map_err(|why| format!("`{key}`: {why}"))
        };
        let gather_of = |(field, steps): (&String, &Vec<String>)| {
            let path =
                path_from(name, steps, types).map_err(|why| format!("`gather.{field}`: {why}"))?;
            Ok(Gather { field: field.clone(), path })
        };
        let gathers: Vec<_> = gather.iter().map(gather_of).collect::<Result<_, String>>()?;
        let link_of = |(link, field): (&String, &String)| LinkRule {
            id: link_id(name, link),
            name: link.clone(),
            field: field.clone(),
        };
        Ok(Self {
            id: TypeId(short_hash(name)),
            name: name.into(),
            transform: filter("transform", transform, &["action"])?,
            links: links.iter().map(link_of).collect(),
            aggregate: filter("aggregate", aggregate, &[])?,
            forward: forward.clone(),
            stored_by: serde_json::json!([transform, links]).to_string(),
            aggregated_by: serde_json::json!([gather, aggregate, forward]).to_string(),
            gathers,
        })
    }

    pub fn is_forwarded(&self) -> bool {
        !self.forward.is_empty()
    }
}

/// `->artist` would gather nothing if artists were not stored, so a link that a path follows implies
/// a type of its name, which is only stored.
fn with_implied(listed: &Types) -> Types {
    let steps = listed.values().flat_map(|kind| kind.gather.values().flatten());
    let implied = steps.filter_map(|step| {
        Some((step.trim().strip_prefix("->")?.trim().into(), TypeSettings::default()))
    });
    implied.chain(listed.clone()).collect()
}

fn link_id(kind: &str, link: &str) -> LinkId {
    LinkId(short_hash(&format!("{kind}.{link}")))
}

fn path_from(root: &str, steps: &[String], types: &Types) -> Result<Vec<Step>, String> {
    if steps.is_empty() {
        return Err("a path needs a step".into());
    }
    let mut path = Vec::new();
    // The type that the path has reached, where that is known.
    let mut at = Some(root);
    for step in steps {
        if let Some(link) = step.trim().strip_prefix("->") {
            path.push(step_out(at.take(), link.trim(), types)?);
        } else if let Some(rest) = step.trim().strip_prefix("<-")
            && let Some((name, link)) = rest.trim().rsplit_once('.')
        {
            path.push(step_in(name, link, types)?);
            at = Some(name);
        } else {
            return Err(format!("`{step}` is not a step; write ->LINK or <-TYPE.LINK"));
        }
    }
    Ok(path)
}

fn step_out(from: Option<&str>, link: &str, types: &Types) -> Result<Step, String> {
    let owners = types.iter().filter(|(name, _)| from.is_none_or(|from| from == *name));
    let having = owners.clone().filter(|(_, kind)| kind.links.contains_key(link));
    let ids: Vec<_> = having.map(|(name, _)| link_id(name, link)).collect();
    if ids.is_empty() {
        let owner = from.map_or("no type has a".into(), |from| format!("`{from}` has no"));
        let known = choices(owners.flat_map(|(_, kind)| kind.links.keys()));
        return Err(format!("{owner} link `{link}`; {known}"));
    }
    Ok(Step::Out(ids))
}

fn step_in(name: &str, link: &str, types: &Types) -> Result<Step, String> {
    let Some(kind) = types.get(name) else {
        return Err(format!("there is no type `{name}`; {}", choices(types.keys())));
    };
    if !kind.links.contains_key(link) {
        return Err(format!("`{name}` has no link `{link}`; {}", choices(kind.links.keys())));
    }
    Ok(Step::In(link_id(name, link)))
}

fn choices(names: impl Iterator<Item = impl ToString>) -> String {
    let names: Vec<_> = names.map(|name| name.to_string()).collect();
    if names.is_empty() {
        "there are none".into()
    } else {
        format!("choose from {}", names.join(", "))
    }
}
