//! Any JSON API, described by settings: templates for the URL and headers, and jq for the bodies.

use std::borrow::Cow;

use chunkrelay_actors::Records;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName};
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

    fn path_and_query(&self, fields: &Fields<'_>) -> Result<(String, Vec<String>), String> {
        let filled = self.path.fill(fields, in_a_url)?;
        let (path, own_query) =
            filled.split_once('?').map_or((&*filled, None), |(path, query)| (path, Some(query)));
        if self
            .path
            .fill(fields, |text| if text.is_empty() { "\0" } else { "" }.into())?
            .split('?')
            .next()
            .is_some_and(|path| path.contains('\0'))
        {
            return Err(format!("an empty field would leave the path at {path}"));
        }
        // No escape keeps these from climbing the path.
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(format!("the path {path} has a step of dots"));
        }
        let pair = |(name, value): &(String, Template)| {
            Ok(format!("{}={}", in_a_url(name), in_a_url(&value.fill(fields, |text| text.into())?)))
        };
        let query = own_query
            .map(|query| Ok(query.to_owned()))
            .into_iter()
            .chain(self.query.iter().map(pair));
        Ok((path.to_owned(), query.collect::<Result<_, String>>()?))
    }

    fn filled_headers(&self, fields: &Fields<'_>) -> Result<HeaderMap, String> {
        let header = |(name, value): &(HeaderName, Template)| {
            let value = value.fill(fields, |text| utf8_percent_encode(text, IN_A_HEADER).into())?;
            Ok((
                name.clone(),
                value.parse().map_err(|_| format!("the header {name} is not valid"))?,
            ))
        };
        self.headers.iter().map(header).collect()
    }

    fn body(&self, filter: &Filter, records: &Records) -> Result<Vec<u8>, String> {
        let [first, all] = sent(records)?;
        let mut outputs = filter.run(if self.is_per_record { first } else { all }, []);
        let (Some(body), None) = (outputs.next().transpose()?, outputs.next()) else {
            return Err("it must give exactly one value".into());
        };
        let mut text = Vec::new();
        match body {
            Json::Obj(mut fields) if !self.parameters.is_empty() => {
                for (name, value) in &self.parameters {
                    jq::Rc::make_mut(&mut fields)
                        .entry(name.clone().into())
                        .or_insert(jq::read(value.to_string().as_bytes())?);
                }
                jq::write(&mut text, &Json::Obj(fields))?;
            }
            _ if !self.parameters.is_empty() => {
                return Err("it must give an object, for --param to be added to".into());
            }
            body => jq::write(&mut text, &body)?,
        }
        Ok(text)
    }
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
        self.path_and_query(&self.fields(record)?)?;
        self.filled_headers(&self.fields(record)?).map(drop)
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let fields = self.fields(records.iter().next().unwrap_or_default())?;
        let (path, query) = self.path_and_query(&fields)?;
        let body = self.request.as_ref().map(|filter| self.body(filter, records)).transpose();
        let body = body.map_err(|why| format!("--request fails: {why}"))?;
        let mut call = Call::post(
            address.below(&path, query),
            "application/json",
            body.into_iter().map(Into::into).collect(),
        );
        if call.body.is_empty() {
            call.headers.clear();
        }
        call.headers.extend(self.filled_headers(&fields)?);
        Ok(Call { method: self.method.clone(), ..call })
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        let reply = jq::read(&body).map_err(|why| Wrong::unexpected(why, &body))?;
        let line = |output: Result<Json, String>| {
            let mut line = Vec::new();
            output.and_then(|value| jq::write(&mut line, &value)).map(|()| line)
        };
        let results =
            self.response.run(reply, sent(records)?).map(line).collect::<Result<Vec<_>, _>>();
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
        let values = self
            .query
            .iter()
            .map(|(_, value)| value)
            .chain(self.headers.iter().map(|(_, value)| value));
        let fixed =
            values.flat_map(Template::fixed_text).chain(self.path.fixed_text().flat_map(|text| {
                text.split(['&', '?']).filter_map(|pair| Some(pair.split_once('=')?.1))
            }));
        fixed.flat_map(|text| [text.to_owned(), in_a_url(text).into()]).collect()
    }

    fn most_records(&self) -> Option<usize> {
        self.is_per_record.then_some(1)
    }

    fn is_success(&self, status: StatusCode, _: &Records) -> bool {
        matches!(status, StatusCode::OK | StatusCode::CREATED)
    }
}
