//! A document made ready to store: transformed, and with its links picked out. It needs no database.

use serde_json::value::RawValue;

use super::rules::{LinkId, LinkRule, Type, TypeId};
use crate::jq::{self, Filter, Json};
use crate::records::{Action, Document, Fields, reference_in};

/// Sorted, with none twice.
pub(super) type Links = Vec<(LinkId, String)>;

pub struct Node {
    pub kind: TypeId,
    pub(super) action: Action,
    pub(super) content: Content,
    pub(super) links: Links,
}

#[derive(Clone)]
pub(super) struct Content {
    /// As it was pushed, with any updates merged in.
    pub raw: Vec<u8>,
    /// What the transform made of it, if its type has one. Empty if that was nothing.
    pub transformed: Option<Vec<u8>>,
}

impl Content {
    /// What gathers and aggregates see. With none, they do not see the document at all.
    pub fn body(&self) -> Option<&[u8]> {
        Some(self.transformed.as_deref().unwrap_or(&self.raw)).filter(|body| !body.is_empty())
    }
}

impl Node {
    /// `fields` are those of `raw`.
    fn new(kind: &Type, raw: Vec<u8>, fields: &Fields<'_>, action: Action) -> Result<Self, String> {
        let transform = |filter| {
            let action = Json::from(action.name().to_owned());
            let object = object_from(filter, jq::read(&raw), [action])
                .map_err(|why| format!("the transform of `{}` {why}", kind.name));
            object.map(Option::unwrap_or_default)
        };
        let transformed = kind.transform.as_ref().map(transform).transpose()?;
        let links = match transformed.as_deref() {
            None => links_in(fields, &kind.links)?,
            Some([]) => Links::new(),
            Some(body) => {
                links_in(&Fields::parse(body).map_err(|error| error.to_string())?, &kind.links)?
            }
        };
        Ok(Self { kind: kind.id, action, content: Content { raw, transformed }, links })
    }

    pub fn added(kind: &Type, document: &Document<'_>) -> Result<Self, String> {
        let mut raw = Vec::with_capacity(256);
        document.push_content(&mut raw);
        Self::new(kind, raw, &document.fields, Action::Add)
    }

    pub(super) fn of_raw(kind: &Type, raw: &[u8], action: Action) -> Result<Self, String> {
        Self::new(kind, raw.into(), &Fields::parse(raw).map_err(|error| error.to_string())?, action)
    }
}

fn links_in(fields: &Fields<'_>, rules: &[LinkRule]) -> Result<Links, String> {
    let mut links = Links::new();
    for LinkRule { id, field, .. } in rules {
        let Some(value) = fields.get(field) else { continue };
        let is_list = value.get().starts_with('[');
        let list: Option<Vec<&RawValue>> =
            if is_list { serde_json::from_str(value.get()).ok() } else { None };
        for item in list.as_deref().unwrap_or(&[value]) {
            if matches!(item.get(), "null" | "\"\"") {
                continue;
            }
            let Some(target) = reference_in(item) else {
                return Err(format!(
                    "its link field `{field}` must hold a reference (text or a whole number), or a \
                     list of them"
                ));
            };
            links.push((*id, target.into_owned()));
        }
    }
    links.sort_unstable();
    links.dedup();
    Ok(links)
}

/// The one object that a filter makes of `input`, or `None` if it yields nothing. An error
/// continues a sentence about the filter.
pub(super) fn object_from<const N: usize>(
    filter: &Filter,
    input: Result<Json, String>,
    variables: [Json; N],
) -> Result<Option<Vec<u8>>, String> {
    let run = || {
        let input = input.map_err(|why| format!("cannot read it: {why}"))?;
        let outputs: Vec<_> = filter
            .run(input, variables)
            .take(2)
            .collect::<Result<_, _>>()
            .map_err(|why| format!("fails: {why}"))?;
        match outputs.as_slice() {
            [] | [Json::Null] => Ok(None),
            [object @ Json::Obj(_)] => {
                let mut text = Vec::new();
                jq::write(&mut text, object)
                    .map(|()| Some(text))
                    .map_err(|why| format!("fails: {why}"))
            }
            [_] => Err("must give an object".to_owned()),
            _ => Err("must give one object, and gives several".to_owned()),
        }
    };
    jq::within_budget(run)
}
