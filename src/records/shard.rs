//! Which part of the inputs a shard takes. The inputs are laid end to end, and cut by their bytes.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::Input;

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    pub fn is_first(self) -> bool {
        self.index == 0
    }

    /// The inputs that have anything in this shard. Only the first and the last can be cut.
    pub fn of(self, inputs: Vec<Input>) -> Result<Vec<Input>, String> {
        if let Some(stream) =
            inputs.iter().find(|input| input.is_standard() || !input.metadata.is_file())
        {
            let name = if stream.is_standard() { "standard input".into() } else { stream.name() };
            return Err(format!(
                "--shard needs files, whose sizes are known, and {name} is not one"
            ));
        }
        let total = inputs.iter().map(|input| input.metadata.len()).sum();
        let own = in_proportion(&(self.index..self.index + 1), self.count, total);
        let mut before = 0;
        let cut = |mut input: Input| {
            let length = input.metadata.len();
            let [start, end] = [own.start, own.end].map(|at| at.saturating_sub(before).min(length));
            before += length;
            input.part = (start > 0 || end < length).then_some(start..end);
            (start < end || length == 0).then_some(input)
        };
        Ok(inputs.into_iter().filter_map(cut).collect())
    }
}

/// What is to `whole` as `part` is to `of`. Parts that meet give ranges that meet.
pub(super) fn in_proportion(part: &Range<u64>, of: u64, whole: u64) -> Range<u64> {
    let scale = |at: u64| (u128::from(at) * u128::from(whole) / u128::from(of.max(1))) as u64;
    scale(part.start)..scale(part.end)
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let number = |text: &str| text.trim().parse().ok();
        match text.split_once('/').and_then(|(index, count)| number(index).zip(number(count))) {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            Some(_) => Err("K counts from 0 and is less than N, so four shards are 0/4 to 3/4"),
            None => Err("write it as K/N, as in 0/4"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}
