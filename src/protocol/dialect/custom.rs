//! Any JSON API, described by settings: templates for the URL and headers, and jq for the bodies.

use std::borrow::Cow;

use chunkrelay_actors::Records;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};

use super::result_field::fields_of;
use super::{Address, Answer, Call, Dialect, Parameters, ResultField, Template, Wrong};
use crate::jq::{self, Filter, Json};
use crate::records::Fields;

const IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_A_HEADER: &AsciiSet = &CONTROLS.add(b'%');

pub struct Custom {
    pub method: Method,
    /// Added to the server URL's own path. It may end in a query.
    pub path: Template,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Template)>,
    /// Whether any of those three takes text from the record.
    pub has_fields: bool,
    pub ping_path: String,
    /// Each request is for one record, and not for an array of them.
    pub is_per_record: bool,
    /// `None` sends no body.
    pub request: Option<Filter>,
    pub parameters: Parameters,
    /// Compiled with [`Self::VARIABLES`].
    pub response: Filter,
    pub into: Option<ResultField>,
    pub is_one_to_one: bool,
}

impl Custom {
    /// What was sent, for the response filter: the first record, and all of them.
    pub const VARIABLES: [&str; 2] = ["record", "records"];

    fn fields<'a>(&self, record: &'a [u8]) -> Result<Fields<'a>, String> {
        if self.has_fields || self.into.is_some() {
            fields_of(record)
        } else {
            Ok(Fields(Vec::new()))
        }
    }

    /// The path, and the query's pairs, all escaped.
    fn path_and_query(&self, fields: &Fields<'_>) -> Result<(String, Vec<String>), String> {
        let filled = self.path.fill(fields, in_a_url)?;
        let (path, mut query) = match filled.split_once('?') {
            Some((path, query)) => (path, vec![query.to_owned()]),
            None => (filled.as_str(), Vec::new()),
        };
        if self.has_an_empty_field_in_the_path(fields)? {
            return Err(format!("an empty field would leave the path at {path}"));
        }
        // No escape keeps these from climbing the path.
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(format!("the path {path} has a step of dots"));
        }
        for (name, value) in &self.query {
            let value = value.fill(fields, |text| text.into())?;
            query.push(format!("{}={}", in_a_url(name), in_a_url(&value)));
        }
        Ok((path.to_owned(), query))
    }

    /// One in the query that the path ends in does no harm.
    fn has_an_empty_field_in_the_path(&self, fields: &Fields<'_>) -> Result<bool, String> {
        const MARK: &str = "\0";
        let marked =
            self.path.fill(fields, |text| if text.is_empty() { MARK } else { "" }.into())?;
        let path = marked.split('?').next().unwrap_or_default();
        Ok(path.contains(MARK))
    }

    fn filled_headers(&self, fields: &Fields<'_>) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let value = value.fill(fields, |text| utf8_percent_encode(text, IN_A_HEADER).into())?;
            let value = value.parse().map_err(|_| format!("the header {name} is not valid"))?;
            headers.append(name, value);
        }
        Ok(headers)
    }

    fn body(&self, filter: &Filter, records: &Records) -> Result<Vec<u8>, String> {
        let [first, all] = sent(records)?;
        let mut outputs = filter.run(if self.is_per_record { first } else { all }, []);
        let (Some(body), None) = (outputs.next().transpose()?, outputs.next()) else {
            return Err("it must give exactly one value".into());
        };
        json_text(&self.with_parameters(body)?)
    }

    /// A field that the request filter has set outranks a parameter.
    fn with_parameters(&self, body: Json) -> Result<Json, String> {
        if self.parameters.is_empty() {
            return Ok(body);
        }
        let Json::Obj(mut fields) = body else {
            return Err("it must give an object, for --param to be added to".into());
        };
        for (name, value) in &self.parameters {
            let value = jq::read(value.to_string().as_bytes())?;
            jq::Rc::make_mut(&mut fields).entry(name.clone().into()).or_insert(value);
        }
        Ok(Json::Obj(fields))
    }
}

fn json_text(value: &Json) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    jq::write(&mut text, value)?;
    Ok(text)
}

fn in_a_url(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, IN_A_URL).into()
}

/// The values of [`Custom::VARIABLES`].
fn sent(records: &Records) -> Result<[Json; 2], String> {
    let all = records.iter().map(jq::read).collect::<Result<Vec<_>, _>>()?;
    Ok([all.first().cloned().unwrap_or_default(), all.into_iter().collect()])
}

impl Dialect for Custom {
    fn ping_url(&self, address: &Address) -> Url {
        address.at(&self.ping_path)
    }

    fn check(&self, record: &[u8]) -> Result<(), String> {
        jq::read(record)?;
        let fields = self.fields(record)?;
        self.path_and_query(&fields)?;
        self.filled_headers(&fields).map(drop)
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let fields = self.fields(records.iter().next().unwrap_or_default())?;
        let (path, query) = self.path_and_query(&fields)?;
        let url = address.below(&path, query);
        let mut call =
            Call { method: self.method.clone(), url, headers: HeaderMap::new(), body: Vec::new() };
        if let Some(filter) = &self.request {
            let body =
                self.body(filter, records).map_err(|why| format!("--request fails: {why}"))?;
            call.body.push(body.into());
            call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        call.headers.extend(self.filled_headers(&fields)?);
        Ok(call)
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        let reply = jq::read(&body).map_err(|why| Wrong::unexpected(why, &body))?;
        let outputs = self.response.run(reply, sent(records)?);
        let results: Result<Vec<_>, _> = outputs.map(|output| json_text(&output?)).collect();
        let mut results =
            results.map_err(|why| Wrong::unexpected(format!("--response fails: {why}"), &body))?;
        match &self.into {
            Some(into) => into.add_all(records, &results),
            None if self.is_one_to_one && results.len() != records.len() => {
                Err(Wrong::count(records.len(), results.len()))
            }
            None => {
                results.iter_mut().for_each(|result| result.push(b'\n'));
                Ok(Answer::of_lines(results.concat(), results.len()))
            }
        }
    }

    fn secrets(&self) -> Vec<String> {
        let query = self.query.iter().flat_map(|(_, value)| value.fixed_text());
        let headers = self.headers.iter().flat_map(|(_, value)| value.fixed_text());
        let pairs_in_path = self.path.fixed_text().flat_map(|text| text.split(['&', '?']));
        let values_in_path = pairs_in_path.filter_map(|pair| Some(pair.split_once('=')?.1));
        let fixed = query.chain(headers).chain(values_in_path);
        fixed.flat_map(|text| [text.to_owned(), in_a_url(text).into()]).collect()
    }

    fn most_records(&self) -> Option<usize> {
        self.is_per_record.then_some(1)
    }

    fn is_success(&self, status: StatusCode, _: &Records) -> bool {
        matches!(status, StatusCode::OK | StatusCode::CREATED)
    }
}
