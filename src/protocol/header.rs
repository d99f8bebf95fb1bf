//! A header that the user adds to every request.

use std::str::FromStr;

use reqwest::header::{HeaderName, HeaderValue};

use super::dialect::Template;

#[derive(Clone, Debug)]
pub struct Header {
    pub name: HeaderName,
    pub(super) value: HeaderValue,
}

impl Header {
    /// The errors leave out the value, which is often a key.
    pub fn new(name: &str, value: &str) -> Result<Self, String> {
        let name: HeaderName = name.trim().parse().map_err(|_| "the header's name is not valid")?;
        let mut value: HeaderValue = (value.trim().parse())
            .map_err(|_| format!("the value of the header {name} holds a control character"))?;
        value.set_sensitive(true);
        Ok(Self { name, value })
    }

    pub fn template(&self) -> Template {
        Template::parse(&String::from_utf8_lossy(self.value.as_bytes()))
    }
}

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once(':').ok_or("write a header as 'Name: value'")?;
        Self::new(name, value)
    }
}
