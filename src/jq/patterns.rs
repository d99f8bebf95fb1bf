//! Regular expressions for jq filters. jaq's own know only ASCII, so that `\w` misses `é`, and are
//! compiled again for every record.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use jaq_all::jaq_core::native::{bome, v};
use jaq_all::jaq_core::{Ctx, Error, ValR};
use jaq_all::jaq_std::ValT as _;
use regex::{Captures, Regex, RegexBuilder};

use super::natives::Native;
use super::{Data, Json, Value};

/// Patterns can be built from the records, so the cache needs a bound.
const MOST_CACHED: usize = 256;

thread_local! {
    static COMPILED: RefCell<HashMap<(Json, Json), Rc<Pattern>>> = RefCell::default();
}

struct Pattern {
    regex: Regex,
    is_global: bool,
    skips_empty: bool,
}

/// Which pieces of the text a native returns.
#[derive(Clone, Copy, PartialEq)]
enum Pieces {
    Matches,
    Gaps,
    Both,
}

/// jaq builds `match`, `capture`, `sub` and `splits` on the last three.
pub(super) fn all() -> impl Iterator<Item = Native> {
    let all: [Native; 4] = [
        ("test", v(2), |(mut call, value)| {
            bome(
                pattern(&mut call)
                    .and_then(|pattern| Ok(pattern.regex.is_match(value.text()?).into())),
            )
        }),
        ("matches", v(2), |(mut call, value)| bome(cut(&mut call, &value, Pieces::Matches))),
        ("split_", v(2), |(mut call, value)| bome(cut(&mut call, &value, Pieces::Gaps))),
        ("split_matches", v(2), |(mut call, value)| bome(cut(&mut call, &value, Pieces::Both))),
    ];
    all.into_iter()
}

fn pattern(call: &mut Ctx<'_, Data>) -> Result<Rc<Pattern>, Error<Value>> {
    let flags = call.pop_var();
    let source = call.pop_var();
    let key = (source.0.clone(), flags.0.clone());
    if let Some(known) = COMPILED.with_borrow(|compiled| compiled.get(&key).cloned()) {
        return Ok(known);
    }
    let flags = if flags.0 == Json::Null { "" } else { flags.text()? };
    if let Some(flag) = flags.chars().find(|&flag| !"gixnsp".contains(flag)) {
        return Err(Error::str(format_args!("{flag} is not a flag of a regular expression")));
    }
    let regex = RegexBuilder::new(source.text()?)
        .case_insensitive(flags.contains('i'))
        .ignore_whitespace(flags.contains('x'))
        .dot_matches_new_line(flags.contains('p'))
        .build()
        .map_err(Error::str)?;
    let pattern = Rc::new(Pattern {
        regex,
        is_global: flags.contains('g'),
        skips_empty: flags.contains('n'),
    });
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() == MOST_CACHED {
            compiled.clear();
        }
        compiled.insert(key, pattern.clone());
    });
    Ok(pattern)
}

fn cut(call: &mut Ctx<'_, Data>, value: &Value, wanted: Pieces) -> ValR<Value> {
    let pattern = pattern(call)?;
    let text = value.text()?;
    let found = pattern
        .regex
        .captures_iter(text)
        .filter(|found| !(pattern.skips_empty && found[0].is_empty()));
    let mut pieces = Vec::new();
    let mut done_bytes = 0;
    let mut done_chars = 0;
    for found in found.take(if pattern.is_global { usize::MAX } else { 1 }) {
        let whole = found.get_match();
        let gap = &text[done_bytes..whole.start()];
        done_chars += gap.chars().count();
        pieces.extend((wanted != Pieces::Matches).then(|| value.as_sub_str(gap.as_bytes())));
        pieces.extend(
            (wanted != Pieces::Gaps).then(|| groups(&pattern.regex, &found, value, done_chars)),
        );
        done_chars += whole.as_str().chars().count();
        done_bytes = whole.end();
    }
    pieces.extend(
        (wanted != Pieces::Matches).then(|| value.as_sub_str(&text.as_bytes()[done_bytes..])),
    );
    Ok(pieces.into_iter().collect())
}

/// The whole match and then each group, as `match` describes them. `offset` is where it starts.
fn groups(regex: &Regex, found: &Captures<'_>, value: &Value, offset: usize) -> Value {
    let whole = found.get_match();
    let describe = |(index, (group, name)): (usize, (Option<regex::Match<'_>>, Option<&str>))| {
        let start = group
            .map(|group| offset + whole.as_str()[..group.start() - whole.start()].chars().count());
        let fields = [
            ("offset", start.map_or(Json::from(-1isize), Json::from)),
            ("length", group.map_or(0, |group| group.as_str().chars().count()).into()),
            (
                "string",
                group.map_or(Json::Null, |group| value.as_sub_str(group.as_str().as_bytes()).0),
            ),
            ("name", name.map_or(Json::Null, |name| name.to_owned().into())),
        ];
        let fields = fields.into_iter().take(if index == 0 { 3 } else { 4 });
        Value(Json::obj(fields.map(|(key, field)| (Json::utf8_str(key), field)).collect()))
    };
    found.iter().zip(regex.capture_names()).enumerate().map(describe).collect()
}
