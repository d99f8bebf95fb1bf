//! Adds a result to its record as one more field, and leaves the rest as it was written.

use chunkrelay_actors::Records;

use super::{Answer, Wrong};
use crate::records::{Fields, push_string};

pub struct ResultField(pub String);

pub(super) fn fields_of(record: &[u8]) -> Result<Fields<'_>, String> {
    Fields::parse(record).map_err(|error| format!("it is not a JSON object: {error}"))
}

impl ResultField {
    /// Each result is JSON on one line.
    pub(super) fn add_all(
        &self,
        records: &Records,
        results: &[impl AsRef<[u8]>],
    ) -> Result<Answer, Wrong> {
        if results.len() != records.len() {
            return Err(Wrong::count(records.len(), results.len()));
        }
        let name_bytes = self.0.len() + r#","":"#.len();
        let added: usize = results.iter().map(|result| name_bytes + result.as_ref().len()).sum();
        let mut lines = Vec::with_capacity(records.byte_len() + added);
        for (record, result) in records.iter().zip(results) {
            self.add(&mut lines, record, result.as_ref())?;
        }
        Ok(Answer::of_lines(lines, records.len()))
    }

    /// A field of that name is replaced where it stands.
    fn add(&self, line: &mut Vec<u8>, record: &[u8], result: &[u8]) -> Result<(), String> {
        let Fields(fields) = fields_of(record)?;
        let kept = fields.iter().map(|(name, value)| {
            (&**name, if *name == self.0 { result } else { value.get().as_bytes() })
        });
        let new =
            fields.iter().all(|(name, _)| *name != self.0).then_some((self.0.as_str(), result));
        for (index, (name, value)) in kept.chain(new).enumerate() {
            line.push(if index == 0 { b'{' } else { b',' });
            push_string(line, name);
            line.push(b':');
            line.extend_from_slice(value);
        }
        line.extend_from_slice(b"}\n");
        Ok(())
    }
}
