//! Checks that a 200 holds what was asked for, without parsing what is between its ends.

use serde::de::IgnoredAny;

use super::Wrong;

/// What a worker's reply must look like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Framing {
    /// Lines are any text, and blank ones count. Otherwise they are JSON.
    pub plain_lines: bool,
    /// A reply has exactly as many lines as its request.
    pub one_to_one: bool,
}

impl Framing {
    pub(super) fn content_type(self) -> &'static str {
        if self.plain_lines { "text/plain; charset=utf-8" } else { "application/x-ndjson" }
    }

    /// The body as whole lines, and how many there are.
    pub(super) fn check(self, mut body: Vec<u8>, sent: usize) -> Result<(Vec<u8>, usize), Wrong> {
        if !self.plain_lines {
            trim_blank_ends(&mut body);
            let mut lines = body.trim_ascii_end().split(|&byte| byte == b'\n');
            for (which, line) in [("first", lines.next()), ("last", lines.next_back())] {
                if let Some(line) = line.filter(|line| !line.is_empty() && !is_json(line)) {
                    let hint = "for plain text, use --format lines";
                    let what = format!("the reply's {which} line is not JSON ({hint})");
                    return Err(Wrong { text: line.into(), ..what.into() });
                }
            }
        }
        if body.last().is_some_and(|&last| last != b'\n') {
            body.reserve_exact(1);
            body.push(b'\n');
        }
        let records = memchr::memchr_iter(b'\n', &body).count();
        if self.one_to_one && records != sent {
            return Err(Wrong::count(sent, records));
        }
        Ok((body, records))
    }
}

pub(super) fn is_json(line: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// `"\n".join(results) + "\n"` is a common way to answer, and gives a blank line for no results.
fn trim_blank_ends(body: &mut Vec<u8>) {
    let end = body.trim_ascii_end().len();
    if end == 0 {
        return body.clear();
    }
    if let Some(newline) = memchr::memchr(b'\n', &body[end..]) {
        body.truncate(end + newline + 1);
    }
    let start = body.len() - body.trim_ascii_start().len();
    if let Some(newline) = memchr::memrchr(b'\n', &body[..start]) {
        body.drain(..=newline);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(framing: Framing, body: &str, sent: usize) -> Option<String> {
        let (text, _) = framing.check(body.into(), sent).ok()?;
        Some(String::from_utf8(text).unwrap())
    }

    #[test]
    fn json_replies_are_checked_at_both_ends() {
        let json = |body| check(Framing::default(), body, 2);
        assert_eq!(json("{\"a\": 1}\n[2]").as_deref(), Some("{\"a\": 1}\n[2]\n"));
        assert_eq!(json("\n1\n2\n\n").as_deref(), Some("1\n2\n"));
        assert_eq!(json("\n").as_deref(), Some(""));
        assert_eq!(json("").as_deref(), Some(""));
        assert_eq!(json("<html>\n1\n"), None);
        assert_eq!(json("{\"a\":1}\n{\"a\":"), None);
    }

    #[test]
    fn plain_lines_keep_their_blanks_and_are_counted() {
        let framing = Framing { plain_lines: true, one_to_one: true };
        assert_eq!(check(framing, "\n<b> ", 2).as_deref(), Some("\n<b> \n"));
        assert_eq!(check(framing, "a\n", 2), None);
    }
}
