//! A JSON API that has no dialect of its own, as its flags describe it.

use reqwest::Method;

use super::values::pair;
use crate::jq::Filter;
use crate::protocol::Header;
use crate::protocol::dialect::{Custom, Framing, Parameters, ResultField, Template};

/// A bare `.[]` would take the fields of an error object for results.
const ITEMS_OF_AN_ARRAY: &str = r#"if type == "array" then .[] else error("it is not an array; say where the results are") end"#;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Any other JSON API")]
pub(super) struct CustomSettings {
    /// The HTTP method [default: POST]
    #[arg(long, value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    pub method: Option<Method>,

    /// Added to the server's URL; it may have fields in braces: /users/{id}
    #[arg(long, value_name = "TEMPLATE")]
    pub path: Option<String>,

    /// A query parameter, which may have fields in braces: 'q={street}, {city}'
    #[arg(long, value_name = "NAME=TEMPLATE", value_parser = pair)]
    pub query: Vec<(String, String)>,

    /// A jq filter that makes the request's body from an array of records [default: .]
    #[arg(long, value_name = "FILTER")]
    pub request: Option<String>,

    /// A jq filter that makes results from the reply, with $records [default: .[]; . per record]
    #[arg(long, value_name = "FILTER")]
    pub response: Option<String>,

    /// One request for each record, which is then --request's input and --response's $record
    #[arg(long)]
    pub per_record: bool,

    /// Where to ask whether a server is up [default: /ping]
    #[arg(long, value_name = "PATH")]
    pub ping_path: Option<String>,
}

impl CustomSettings {
    /// Takes the headers that have fields in them out of `headers`.
    pub fn dialect(
        &self,
        headers: &mut Vec<Header>,
        parameters: Parameters,
        into: Option<ResultField>,
        framing: Framing,
    ) -> Result<Custom, String> {
        let method = self.method.clone().unwrap_or(Method::POST);
        let has_body = self.request.is_some() || !matches!(method, Method::GET | Method::DELETE);
        if !has_body && !parameters.is_empty() {
            return Err(format!(
                "--model and --param go in the body, and {method} has none; use --query"
            ));
        }
        let templated = headers.extract_if(.., |header| header.template().has_fields());
        let headers: Vec<_> =
            templated.map(|header| (header.name.clone(), header.template())).collect();
        let path = Template::parse(self.path.as_deref().unwrap_or_default());
        let query: Vec<_> =
            self.query.iter().map(|(name, value)| (name.clone(), Template::parse(value))).collect();
        let has_fields = path.has_fields()
            || !headers.is_empty()
            || query.iter().any(|(_, value)| value.has_fields());
        let is_per_record = self.per_record || has_fields || !has_body;
        let request = self.request.as_deref().unwrap_or(".");
        let usual_response = if is_per_record { "." } else { ITEMS_OF_AN_ARRAY };
        let response = self.response.as_deref().unwrap_or(usual_response);
        Ok(Custom {
            method,
            path,
            query,
            headers,
            has_fields,
            ping_path: self.ping_path.clone().unwrap_or_else(|| "/ping".into()),
            is_per_record,
            request: has_body.then(|| compile("--request", request, &[])).transpose()?,
            parameters,
            response: compile("--response", response, &Custom::VARIABLES)?,
            into,
            is_one_to_one: framing.one_to_one,
        })
    }
}

fn compile(flag: &str, code: &str, variables: &[&str]) -> Result<Filter, String> {
    Filter::compile(code, variables).map_err(|why| format!("{flag}: {why}"))
}
