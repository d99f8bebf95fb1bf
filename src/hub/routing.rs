//! Which children a document belongs with. It knows nothing of where any document is now.
//!
//! The hash is part of the stored format. With XXH3-64 as `hash(bytes, seed)`:
//!
//! - a field's hash is `hash(text, 0)`, where the text is a string's content or any other value's
//!   JSON, and a missing field is `null`;
//! - a document's key starts as `hash(salt, 0)`, and for each field in turn becomes
//!   `hash(the field's hash as 8 little-endian bytes, key)`;
//! - it goes to the child with the highest `hash(name, key)`.

use std::collections::HashMap;

use twox_hash::XxHash3_64;

use super::settings::{ChildSettings, Distribute, Mode};
use crate::records::{Action, Document, text_of};
use crate::sql::row_id;

row_id!(pub ChildId);

pub(super) fn hash(text: &str) -> u64 {
    XxHash3_64::oneshot(text.as_bytes())
}

/// What routing needs of one line.
pub(super) struct Operation {
    pub reference: String,
    pub action: Action,
    /// The hash of each routing field. Only an update can leave one out.
    pub route: Vec<Option<u64>>,
}

pub(super) struct Routing {
    pub mode: Mode,
    pub salt: String,
    /// All that decides a route, as text to compare.
    pub description: String,
    /// In the order of the settings.
    pub children: Vec<ChildId>,
    names: HashMap<ChildId, String, foldhash::fast::RandomState>,
    fields: Vec<String>,
    by_value: HashMap<u64, ChildId>,
    default: Option<ChildId>,
}

impl Routing {
    pub fn check(
        Distribute { mode, fields, .. }: &Distribute,
        children: &[ChildSettings],
    ) -> Result<(), String> {
        match (mode, fields.len()) {
            (Mode::Value, 1) | (Mode::Hash, _) | (Mode::Mirror | Mode::RoundRobin, 0) => {}
            (Mode::Value, _) => {
                return Err("[distribute]: value mode needs exactly one of `fields`".into());
            }
            _ => return Err("[distribute]: `fields` goes with mode = \"hash\" or \"value\"".into()),
        }
        let mut owners = HashMap::new();
        for ChildSettings { name, values, default, .. } in children {
            let takes_any = *default || !values.is_empty();
            if *mode == Mode::Value && !takes_any {
                return Err(format!(
                    "child `{name}` needs `values`, or `default = true`, in value mode"
                ));
            }
            if *mode != Mode::Value && takes_any {
                return Err(format!(
                    "child `{name}`: `values` and `default` go with mode = \"value\""
                ));
            }
            let claims = values.iter().map(|value| format!("the value `{value}`"));
            for claim in claims.chain(default.then(|| "the default".into())) {
                if let Some(other) =
                    owners.insert(claim.clone(), name).filter(|&other| other != name)
                {
                    return Err(format!("children `{other}` and `{name}` both take {claim}"));
                }
            }
        }
        Ok(())
    }

    pub fn new<'a>(
        settings: &Distribute,
        hub_id: &str,
        children: impl Iterator<Item = (ChildId, &'a ChildSettings)> + Clone,
    ) -> Self {
        let values_of = |(id, child): (ChildId, &'a ChildSettings)| {
            child.values.iter().map(move |value| (hash(value), id))
        };
        let claims: Vec<_> = children
            .clone()
            .filter(|_| settings.mode == Mode::Value)
            .map(|(_, child)| (&child.name, &child.values, child.default))
            .collect();
        Self {
            description: serde_json::json!([settings.mode, settings.fields, settings.salt, claims])
                .to_string(),
            mode: settings.mode,
            salt: settings.salt.clone().unwrap_or_else(|| hub_id.into()),
            children: children.clone().map(|(id, _)| id).collect(),
            names: children.clone().map(|(id, child)| (id, child.name.clone())).collect(),
            fields: settings.fields.clone(),
            by_value: children.clone().flat_map(values_of).collect(),
            default: children.clone().find(|(_, child)| child.default).map(|(id, _)| id),
        }
    }

    pub fn named(&self, names: &[String]) -> Vec<ChildId> {
        self.children.iter().copied().filter(|id| names.contains(&self.names[id])).collect()
    }

    pub fn operation(&self, document: &Document<'_>) -> Operation {
        let has_parent = |field: &str| {
            field.split_once('.').is_some_and(|(top, _)| document.fields.get(top).is_some())
        };
        let hash_of = |field: &String| match document.fields.get(field) {
            Some(value) => Some(hash(&text_of(value))),
            // An update replaces the whole of any object that it names.
            None if document.action == Action::Add || has_parent(field) => Some(hash("null")),
            None => None,
        };
        Operation {
            reference: document.reference.to_string(),
            action: document.action,
            route: self.fields.iter().map(hash_of).collect(),
        }
    }

    /// Whether an update can be routed when nothing is known of its document.
    pub fn needs_only_the_reference(&self, reference_field: &str) -> bool {
        self.mode != Mode::RoundRobin && self.fields.iter().all(|field| field == reference_field)
    }

    /// Those of `among` that the document belongs with. In round-robin mode, that is the one at
    /// `rotation`.
    pub fn choose(
        &self,
        reference: &str,
        route: &[u64],
        among: &[ChildId],
        rotation: i64,
    ) -> Result<Vec<ChildId>, String> {
        let one = match self.mode {
            Mode::Mirror => return Ok(among.into()),
            Mode::RoundRobin => {
                (rotation as usize).checked_rem(among.len()).map(|place| among[place])
            }
            Mode::Hash if route.is_empty() => self.rendezvous(&[hash(reference)], among),
            Mode::Hash => self.rendezvous(route, among),
            Mode::Value => {
                let owner = route.first().and_then(|value| self.by_value.get(value)).copied();
                owner.into_iter().chain(self.default).find(|child| among.contains(child))
            }
        };
        one.map(|child| vec![child]).ok_or_else(|| self.why_no_child_takes_it(among))
    }

    fn why_no_child_takes_it(&self, among: &[ChildId]) -> String {
        let field = self.fields.join(", ");
        if among.len() < self.children.len() {
            return format!("no child in its type's `forward` takes its value of `{field}`");
        }
        format!(
            "no child takes its value of `{field}`; add it to a child's `values`, or give one `default = true`"
        )
    }

    /// Whether an add would leave the document with just these `holders`.
    pub fn keeps(&self, add: &Operation, among: &[ChildId], holders: &[ChildId]) -> bool {
        let route: Vec<_> = add.route.iter().flatten().copied().collect();
        let rotation = among.iter().position(|child| holders.contains(child)).unwrap_or(0);
        let chosen =
            self.choose(&add.reference, &route, among, rotation as i64).unwrap_or_default();
        !chosen.is_empty()
            && chosen.len() == holders.len()
            && chosen.iter().all(|child| holders.contains(child))
    }

    fn rendezvous(&self, route: &[u64], among: &[ChildId]) -> Option<ChildId> {
        let key = route.iter().fold(hash(&self.salt), |key, field| {
            XxHash3_64::oneshot_with_seed(key, &field.to_le_bytes())
        });
        among
            .iter()
            .copied()
            .max_by_key(|child| XxHash3_64::oneshot_with_seed(key, self.names[child].as_bytes()))
    }
}
