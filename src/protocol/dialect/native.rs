//! The worker protocol: lines in, lines out.

use chunkrelay_actors::Records;
use reqwest::{StatusCode, Url};

use super::framing::is_json;
use super::result_field::fields_of;
use super::{Address, Answer, Call, Dialect, Framing, ResultField, Wrong};

#[derive(Default)]
pub struct Native {
    pub framing: Framing,
    /// Each line of a reply is added to its record, and does not replace it.
    pub into: Option<ResultField>,
}

impl Dialect for Native {
    fn ping_url(&self, address: &Address) -> Url {
        address.at("/ping")
    }

    fn check(&self, record: &[u8]) -> Result<(), String> {
        if self.into.is_some() {
            fields_of(record)?;
        }
        Ok(())
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let url = address.url_or("/process");
        Ok(Call::post(url, self.framing.content_type(), records.segments().collect()))
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        let (body, count) = self.framing.check(body, records.len())?;
        let Some(into) = &self.into else { return Ok(Answer::of_lines(body, count)) };
        let results: Vec<_> =
            body.split(|&byte| byte == b'\n').take(count).map(<[u8]>::trim_ascii).collect();
        if let Some(result) = results.iter().find(|result| !is_json(result)) {
            return Err(Wrong::unexpected("a line is not JSON", result));
        }
        into.add_all(records, &results)
    }

    fn only_moves_bytes(&self) -> bool {
        self.into.is_none()
    }

    fn has_no_ping(&self, status: StatusCode) -> bool {
        matches!(status.as_u16(), 404 | 405 | 501)
    }
}
