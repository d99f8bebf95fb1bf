//! Which API the servers speak, and what to ask of it.

use std::sync::Arc;

use reqwest::Method;

use crate::jq::Filter;
use crate::protocol::dialect::{
    Chat, Custom, Dialect, Embeddings, Flavour, Framing, Native, Parameters, ResultField, Template,
};
use crate::protocol::{Header, Protocol};

/// The field that a line of plain text is given, for an API that works on fields.
pub const TEXT_FIELD: &str = "text";
/// A bare `.[]` would take the fields of an error object for results.
const ITEMS_OF_AN_ARRAY: &str = r#"if type == "array" then .[] else error("it is not an array; say where the results are") end"#;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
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

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Any other JSON API")]
struct CustomSettings {
    /// The HTTP method [default: POST]
    #[arg(long, value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Option<Method>,

    /// Added to the server's URL; it may have fields in braces: /users/{id}
    #[arg(long, value_name = "TEMPLATE")]
    path: Option<String>,

    /// A query parameter, which may have fields in braces: 'q={street}, {city}'
    #[arg(long, value_name = "NAME=TEMPLATE", value_parser = pair)]
    query: Vec<(String, String)>,

    /// A jq filter that makes the request's body from an array of records [default: .]
    #[arg(long, value_name = "FILTER")]
    request: Option<String>,

    /// A jq filter that makes results from the reply, with $records [default: .[]; . per record]
    #[arg(long, value_name = "FILTER")]
    response: Option<String>,

    /// One request for each record, which is then --request's input and --response's $record
    #[arg(long)]
    per_record: bool,

    /// Where to ask whether a server is up [default: /ping]
    #[arg(long, value_name = "PATH")]
    ping_path: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

impl ApiSettings {
    fn api(&self) -> Api {
        self.api.unwrap_or(if self.custom == CustomSettings::default() {
            Api::Native
        } else {
            Api::Custom
        })
    }

    pub fn is_native(&self) -> bool {
        self.api() == Api::Native
    }

    /// What decides the results, by flag. Checkpoints hold its hashes, so it must never change.
    pub fn identity(&self) -> impl Iterator<Item = (&'static str, String)> {
        let pairs = |pairs: &[(String, String)]| {
            (!pairs.is_empty()).then(|| serde_json::json!(pairs).to_string())
        };
        let api = clap::ValueEnum::to_possible_value(&self.api()).filter(|_| !self.is_native());
        let all = [
            ("--api", api.map(|api| api.get_name().to_owned())),
            ("--into", self.into.clone()),
            ("--model", self.model.clone()),
            ("--field", self.field.clone()),
            ("--prompt", self.prompt.clone()),
            ("--system", self.system.clone()),
            ("--param", pairs(&self.params)),
            ("--dimensions", self.dimensions.map(|length| length.to_string())),
            ("--method", self.custom.method.as_ref().map(Method::to_string)),
            ("--path", self.custom.path.clone()),
            ("--query", pairs(&self.custom.query)),
            ("--request", self.custom.request.clone()),
            ("--response", self.custom.response.clone()),
            ("--per-record", self.custom.per_record.then(String::new)),
        ];
        all.into_iter().filter_map(|(flag, value)| Some((flag, value?)))
    }

    /// Gives `protocol` its dialect, and the credentials that belong with that.
    pub fn apply(&self, protocol: &mut Protocol, framing: Framing) -> Result<(), String> {
        self.refuse_idle_flags()?;
        let into = |default: &str| ResultField(self.into.as_deref().unwrap_or(default).into());
        let embeddings = |flavour| {
            Ok::<_, String>(Embeddings::new(
                flavour,
                self.text()?,
                self.parameters(),
                into("embedding"),
            ))
        };
        let dialect: Arc<dyn Dialect> = match self.api() {
            Api::Native if framing.plain_lines && self.into.is_some() => {
                return Err(
                    "--into needs records that are JSON objects, and not plain lines".into()
                );
            }
            Api::Native => Arc::new(Native { framing, into: self.into.clone().map(ResultField) }),
            Api::OpenaiEmbeddings => Arc::new(embeddings(Flavour::OpenAi)?),
            Api::Tei => Arc::new(embeddings(Flavour::Tei)?),
            Api::OllamaEmbeddings => Arc::new(embeddings(Flavour::Ollama)?),
            Api::OpenaiChat => Arc::new(Chat {
                system: self.system.clone(),
                text: self.text()?,
                parameters: self.parameters(),
                into: into("response"),
            }),
            Api::Custom => Arc::new(self.custom_dialect(&mut protocol.headers, framing)?),
        };
        protocol.dialect = dialect;
        if !self.is_native() {
            // The token is for our own workers, and must never reach another kind of server.
            protocol.token = self.key()?;
            protocol.rules.push("insufficient_quota=misconfigured".parse()?);
        }
        self.dimensions.inspect(|&length| protocol.vector_length.set(length));
        Ok(())
    }

    fn refuse_idle_flags(&self) -> Result<(), String> {
        let used: &[&str] = match self.api() {
            Api::Native => &[],
            Api::OpenaiChat => &["--model", "--field", "--prompt", "--param", "--system"],
            Api::Custom => &[
                "--model",
                "--param",
                "--method",
                "--path",
                "--query",
                "--request",
                "--response",
                "--per-record",
            ],
            _ => &["--model", "--field", "--prompt", "--param", "--dimensions"],
        };
        if self.custom.ping_path.is_some() && self.api() != Api::Custom {
            return Err("--ping-path goes with --api custom".into());
        }
        let idle = self
            .identity()
            .find(|(flag, _)| !matches!(*flag, "--api" | "--into") && !used.contains(flag));
        idle.map_or(Ok(()), |(flag, _)| {
            Err(format!("{flag} does nothing with this API; choose one with --api"))
        })
    }

    fn key(&self) -> Result<Option<String>, String> {
        let named = |name: &String| {
            std::env::var(name)
                .map_err(|_| format!("the variable {name}, of --api-key-env, is not set"))
        };
        Ok(self.api_key_env.as_ref().map(named).transpose()?.or(self.api_key.clone()))
    }

    fn text(&self) -> Result<Template, String> {
        match (&self.field, self.prompt.as_deref().map(Template::parse)) {
            (Some(_), Some(_)) => Err("give --field or --prompt, not both".into()),
            (None, Some(prompt)) if !prompt.has_fields() => {
                Err("--prompt has no field in it; write one as {name}".into())
            }
            (field, prompt) => Ok(prompt
                .unwrap_or_else(|| Template::of_field(field.as_deref().unwrap_or(TEXT_FIELD)))),
        }
    }

    fn parameters(&self) -> Parameters {
        let model = self.model.iter().map(|model| ("model".to_owned(), model.as_str().into()));
        let parse = |(name, value): &(String, String)| {
            (name.clone(), serde_json::from_str(value).unwrap_or_else(|_| value.as_str().into()))
        };
        model.chain(self.params.iter().map(parse)).collect()
    }

    /// Takes the headers that have fields in them out of `headers`.
    fn custom_dialect(
        &self,
        headers: &mut Vec<Header>,
        framing: Framing,
    ) -> Result<Custom, String> {
        let settings = &self.custom;
        let method = settings.method.clone().unwrap_or(Method::POST);
        let has_body =
            settings.request.is_some() || !matches!(method, Method::GET | Method::DELETE);
        let compile = |flag: &str, code: &str, variables: &[&str]| {
            Filter::compile(code, variables).map_err(|why| format!("{flag}: {why}"))
        };
        let templated = headers.extract_if(.., |header| header.template().has_fields());
        let headers: Vec<_> =
            templated.map(|header| (header.name.clone(), header.template())).collect();
        let path = Template::parse(settings.path.as_deref().unwrap_or_default());
        let query: Vec<_> = settings
            .query
            .iter()
            .map(|(name, value)| (name.clone(), Template::parse(value)))
            .collect();
        let has_fields = path.has_fields()
            || !headers.is_empty()
            || query.iter().any(|(_, value)| value.has_fields());
        let is_per_record = settings.per_record || has_fields || !has_body;
        if !has_body && !self.parameters().is_empty() {
            return Err(format!(
                "--model and --param go in the body, and {method} has none; use --query"
            ));
        }
        let request = settings.request.as_deref().unwrap_or(".");
        let response = settings.response.as_deref().unwrap_or(if is_per_record {
            "."
        } else {
            ITEMS_OF_AN_ARRAY
        });
        Ok(Custom {
            method,
            path,
            query,
            headers,
            has_fields,
            ping_path: settings.ping_path.clone().unwrap_or_else(|| "/ping".into()),
            is_per_record,
            request: has_body.then(|| compile("--request", request, &[])).transpose()?,
            parameters: self.parameters(),
            response: compile("--response", response, &Custom::VARIABLES)?,
            into: self.into.clone().map(ResultField),
            is_one_to_one: framing.one_to_one,
        })
    }
}
