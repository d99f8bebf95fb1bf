//! Which API the servers speak, and what to ask of it.

use std::sync::Arc;

use clap::ValueEnum;

use super::custom::CustomSettings;
use super::values::pair;
use crate::protocol::Protocol;
use crate::protocol::dialect::{
    Chat, Dialect, Embeddings, Flavour, Framing, Native, Parameters, ResultField, Template,
};

/// The field that a line of plain text is given, for an API that works on fields.
pub const TEXT_FIELD: &str = "text";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Api {
    /// The worker protocol: JSON Lines in, JSON Lines out
    Native,
    /// /v1/embeddings, as OpenAI, llama-server and vLLM have it
    OpenaiEmbeddings,
    /// /v1/chat/completions, one request for each record
    OpenaiChat,
    /// Hugging Face's text-embeddings-inference
    Tei,
    /// Ollama's /api/embed
    OllamaEmbeddings,
    /// Any JSON API, described by the flags below
    Custom,
}

#[derive(clap::Args)]
#[command(next_help_heading = "API")]
pub struct ApiSettings {
    /// What the servers speak [default: native, or custom with any of its flags]
    #[arg(long)]
    api: Option<Api>,

    /// The model to ask for
    #[arg(long)]
    model: Option<String>,

    /// The field whose text is sent; a.b reaches into an object [default: text]
    #[arg(long)]
    field: Option<String>,

    /// The text to send, with fields in braces: 'Summarise {title}: {body}'
    #[arg(long, value_name = "TEMPLATE")]
    prompt: Option<String>,

    /// A system message for openai-chat
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// Add each result to its record, as this field [default: embedding; response for chat]
    #[arg(long, value_name = "FIELD")]
    into: Option<String>,

    /// One more field for every request's body, read as JSON where it is: temperature=0
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = pair)]
    params: Vec<(String, String)>,

    /// The length that vectors must have [default: what most servers give]
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,

    /// The API's key; CHUNKRELAY_API_KEY keeps it out of the process list
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// Take the key from this variable, such as OPENAI_API_KEY
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,

    #[command(flatten)]
    custom: CustomSettings,
}

/// A flag that decides the results.
struct Flag {
    name: &'static str,
    value: Option<String>,
    is_used: bool,
}

impl ApiSettings {
    fn api(&self) -> Api {
        let has_custom_flags = self.custom != CustomSettings::default();
        self.api.unwrap_or(if has_custom_flags { Api::Custom } else { Api::Native })
    }

    pub fn is_native(&self) -> bool {
        self.api() == Api::Native
    }

    /// What decides the results, by flag. Checkpoints hold its hashes, so it must never change.
    pub fn identity(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.flags().into_iter().filter_map(|flag| Some((flag.name, flag.value?)))
    }

    fn flags(&self) -> [Flag; 14] {
        let api = self.api();
        let is_native = api == Api::Native;
        let is_custom = api == Api::Custom;
        let is_chat = api == Api::OpenaiChat;
        let embeds = matches!(api, Api::OpenaiEmbeddings | Api::Tei | Api::OllamaEmbeddings);
        let name = api.to_possible_value().map(|api| api.get_name().to_owned());
        let custom = &self.custom;
        let flag = |name, value, is_used| Flag { name, value, is_used };
        let json = |pairs: &[(String, String)]| {
            (!pairs.is_empty()).then(|| serde_json::json!(pairs).to_string())
        };
        [
            flag("--api", name.filter(|_| !is_native), true),
            flag("--into", self.into.clone(), true),
            flag("--model", self.model.clone(), !is_native),
            flag("--field", self.field.clone(), embeds || is_chat),
            flag("--prompt", self.prompt.clone(), embeds || is_chat),
            flag("--system", self.system.clone(), is_chat),
            flag("--param", json(&self.params), !is_native),
            flag("--dimensions", self.dimensions.map(|length| length.to_string()), embeds),
            flag("--method", custom.method.as_ref().map(ToString::to_string), is_custom),
            flag("--path", custom.path.clone(), is_custom),
            flag("--query", json(&custom.query), is_custom),
            flag("--request", custom.request.clone(), is_custom),
            flag("--response", custom.response.clone(), is_custom),
            flag("--per-record", custom.per_record.then(String::new), is_custom),
        ]
    }

    /// Gives `protocol` its dialect, and the credentials that belong with that.
    pub fn apply(&self, protocol: &mut Protocol, framing: Framing) -> Result<(), String> {
        self.refuse_idle_flags()?;
        let into = self.into.clone().map(ResultField);
        let dialect: Arc<dyn Dialect> = match self.api() {
            Api::Native if framing.plain_lines && self.into.is_some() => {
                return Err(
                    "--into needs records that are JSON objects, and not plain lines".into()
                );
            }
            Api::Native => Arc::new(Native { framing, into }),
            Api::OpenaiEmbeddings => Arc::new(self.embeddings(Flavour::OpenAi)?),
            Api::Tei => Arc::new(self.embeddings(Flavour::Tei)?),
            Api::OllamaEmbeddings => Arc::new(self.embeddings(Flavour::Ollama)?),
            Api::OpenaiChat => Arc::new(Chat {
                system: self.system.clone(),
                text: self.text()?,
                parameters: self.parameters(),
                into: self.field_for_results("response"),
            }),
            Api::Custom => {
                let headers = &mut protocol.headers;
                Arc::new(self.custom.dialect(headers, self.parameters(), into, framing)?)
            }
        };
        protocol.dialect = dialect;
        if !self.is_native() {
            // The token is for our own workers, and must never reach another kind of server.
            protocol.token = self.key()?;
            protocol.rules.push("insufficient_quota=misconfigured".parse()?);
        }
        if let Some(length) = self.dimensions {
            protocol.vector_length.set(length);
        }
        Ok(())
    }

    fn refuse_idle_flags(&self) -> Result<(), String> {
        if self.custom.ping_path.is_some() && self.api() != Api::Custom {
            return Err("--ping-path goes with --api custom".into());
        }
        match self.flags().iter().find(|flag| flag.value.is_some() && !flag.is_used) {
            Some(idle) => {
                Err(format!("{} does nothing with this API; choose one with --api", idle.name))
            }
            None => Ok(()),
        }
    }

    fn embeddings(&self, flavour: Flavour) -> Result<Embeddings, String> {
        let into = self.field_for_results("embedding");
        Ok(Embeddings::new(flavour, self.text()?, self.parameters(), into))
    }

    fn field_for_results(&self, default: &str) -> ResultField {
        ResultField(self.into.as_deref().unwrap_or(default).into())
    }

    fn key(&self) -> Result<Option<String>, String> {
        let Some(name) = &self.api_key_env else { return Ok(self.api_key.clone()) };
        let unset = |_| format!("the variable {name}, of --api-key-env, is not set");
        std::env::var(name).map(Some).map_err(unset)
    }

    fn text(&self) -> Result<Template, String> {
        match (&self.field, self.prompt.as_deref().map(Template::parse)) {
            (Some(_), Some(_)) => Err("give --field or --prompt, not both".into()),
            (None, Some(prompt)) if prompt.has_fields() => Ok(prompt),
            (None, Some(_)) => Err("--prompt has no field in it; write one as {name}".into()),
            (field, None) => Ok(Template::of_field(field.as_deref().unwrap_or(TEXT_FIELD))),
        }
    }

    fn parameters(&self) -> Parameters {
        let model = self.model.iter().map(|model| ("model".to_owned(), model.as_str().into()));
        let parse = |(name, value): &(String, String)| {
            (name.clone(), serde_json::from_str(value).unwrap_or_else(|_| value.as_str().into()))
        };
        model.chain(self.params.iter().map(parse)).collect()
    }
}
