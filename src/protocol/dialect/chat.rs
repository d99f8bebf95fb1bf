//! OpenAI's chat completions: one request for each record.

use chunkrelay_actors::Records;
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{Address, Answer, Call, Dialect, Parameters, ResultField, Template, Usage, Wrong};

const PATH: &str = "/chat/completions";

pub struct Chat {
    pub system: Option<String>,
    pub text: Template,
    pub parameters: Parameters,
    pub into: ResultField,
}

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

impl Dialect for Chat {
    fn ping_url(&self, address: &Address) -> Url {
        address.api_root(PATH, "/health")
    }

    fn check(&self, record: &[u8]) -> Result<(), String> {
        self.text.text_for(record).map(drop)
    }

    fn build(&self, address: &Address, records: &Records) -> Result<Call, String> {
        let text = self.text.text_for(records.iter().next().unwrap_or_default())?;
        let system = self.system.iter().map(|system| json!({"role": "system", "content": system}));
        let messages = system.chain([json!({"role": "user", "content": text})]).collect();
        Ok(Call::post_json(address.openai(PATH), &self.parameters, "messages", messages))
    }

    fn read(&self, records: &Records, body: Vec<u8>) -> Result<Answer, Wrong> {
        let Completion { choices, usage } =
            serde_json::from_slice(&body).map_err(|why| Wrong::unexpected(why, &body))?;
        let answers: Vec<_> =
            choices.iter().map(|choice| json!(choice.message.content).to_string()).collect();
        let cut_off =
            choices.iter().filter(|choice| choice.finish_reason.as_deref() == Some("length"));
        let usage = Usage { answers_cut_off: cut_off.count() as u64, ..usage.unwrap_or_default() };
        Ok(Answer { usage, ..self.into.add_all(records, &answers)? })
    }

    fn most_records(&self) -> Option<usize> {
        Some(1)
    }
}
