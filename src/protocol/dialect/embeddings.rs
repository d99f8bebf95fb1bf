//! Embedding APIs: texts in, a vector for each out.

use std::borrow::Cow;

use chunkrelay_actors::Records;
use reqwest::Url;
use serde::Deserialize;

use super::{
    Address, Answer, Call, Dialect, Parameters, ResultField, Template, Usage, Wrong, vectors,
};
use crate::records::Fields;

#[derive(Clone, Copy)]
pub enum Flavour {
    OpenAi,
    Tei,
    Ollama,
}

pub struct Embeddings {
    flavour: Flavour,
    text: Template,
    parameters: Parameters,
    into: ResultField,
}

/// Stands for a vector that [`vectors::lift`] took out.
type Lifted = Option<(usize,)>;

#[derive(Deserialize)]
struct OpenAiReply {
    data: Vec<OpenAiItem>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct OpenAiItem {
    index: usize,
    embedding: Lifted,
}

#[derive(Deserialize)]
struct OllamaReply {
    embeddings: Vec<Lifted>,
    #[serde(default)]
    prompt_eval_count: u64,
}

impl Embeddings {
    pub fn new(
        flavour: Flavour,
        text: Template,
        mut parameters: Parameters,
        into: ResultField,
    ) -> Self {
        // These two would otherwise embed the start of a long text, and say nothing.
        if matches!(flavour, Flavour::Tei | Flavour::Ollama) {
            parameters.entry("truncate").or_insert(false.into());
        }
        Self { flavour, text, parameters, into }
    }

    /// The vectors in the order of their texts.
    fn parse(&self, skeleton: &[u8]) -> Result<(Vec<Lifted>, Usage), Box<dyn std::error::Error>> {
        Ok(match self.flavour {
            Flavour::Tei => (serde_json::from_slice(skeleton)?, Usage::default()),
            Flavour::Ollama => {
                let OllamaReply { embeddings, prompt_eval_count } =
                    serde_json::from_slice(skeleton)?;
                (embeddings, Usage { prompt_tokens: prompt_eval_count, ..Usage::default() })
            }
            Flavour::OpenAi => {
                let OpenAiReply { mut data, usage } = serde_json::from_slice(skeleton)?;
                data.sort_by_key(|item| item.index);
                if !data.iter().map(|item| item.index).eq(0..data.len()) {
                    return Err("an index is repeated or missing".into());
                }
                (data.into_iter().map(|item| item.embedding).collect(), usage.unwrap_or_default())
            }
        })
    }
}

/// The length that these all have, if they are sound. `None` if there are none.
fn common_length(found: &[&[u8]]) -> Result<Option<usize>, String> {
    if found.iter().any(|vector| vectors::is_all_zeros(vector)) {
        return Err("a vector is all zeros".into());
    }
    let mut lengths = found.iter().map(|vector| vectors::length(vector));
    let first = lengths.next();
    if lengths.any(|length| Some(length) != first) {
        return Err("the vectors have different lengths".into());
    }
    Ok(first)
}

impl Dialect for Embeddings {
    fn ping_url(&self, address: &Address) -> Url {
        match self.flavour {
            Flavour::OpenAi => address.api_root("/embeddings", "/health"),
            Flavour::Tei => address.api_root("/embed", "/health"),
            Flavour::Ollama => address.api_root("/api/embed", "/"),
        }
    }

    fn check(&self, record: &[u8]) -> Result<(), String> {
        self.text.text_for(record).map(drop)
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let texts =
            records.iter().map(|record| self.text.text_for(record)).collect::<Result<_, _>>()?;
        let (url, field) = match self.flavour {
            Flavour::OpenAi => (address.openai("/embeddings"), "input"),
            Flavour::Tei => (address.api_root("/embed", "/embed"), "inputs"),
            Flavour::Ollama => (address.api_root("/api/embed", "/api/embed"), "input"),
        };
        Ok(Call::post_json(url, &self.parameters, field, texts))
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        let (skeleton, lifted) = vectors::lift(&body);
        let (places, usage) = self.parse(&skeleton).map_err(|why| Wrong::unexpected(why, &body))?;
        let vector = |place: &Lifted| place.and_then(|(place,)| lifted.get(place)).map(Cow::as_ref);
        let Some(found) = places.iter().map(vector).collect::<Option<Vec<_>>>() else {
            return Err("a vector is null".to_owned().into());
        };
        let vector_length = common_length(&found)?;
        Ok(Answer { usage, vector_length, ..self.into.add_all(records, &found)? })
    }

    fn most_records(&self) -> Option<usize> {
        Some(match self.flavour {
            Flavour::OpenAi | Flavour::Ollama => 2048,
            Flavour::Tei => 32,
        })
    }

    fn vector_length_in(&self, result: &[u8]) -> Option<usize> {
        let fields = Fields::parse(result).ok()?;
        let vector = fields.get(&self.into.0)?;
        Some(vectors::length(vector.get().as_bytes()))
    }
}
