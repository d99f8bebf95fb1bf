//! Puts each error reply in one failure class.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use chunkrelay_actors::FailureKind;
use regex::{Regex, RegexBuilder};
use reqwest::header::HeaderMap;

const BUSY: FailureKind = FailureKind::Busy { retry_after: None };
const CLASSES: [FailureKind; 6] = [
    FailureKind::Broken,
    FailureKind::Fault,
    FailureKind::Memory,
    BUSY,
    FailureKind::BadData,
    FailureKind::Misconfigured,
];

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static OUT_OF_MEMORY: LazyLock<Regex> = LazyLock::new(|| {
    let phrases = r"out.?of.?memory|heap space|MemoryError|\bOOM\b|bad_alloc|allocate memory|more system memory";
    RegexBuilder::new(phrases).case_insensitive(true).build().expect("a valid pattern")
});

/// Moves a status code, or error replies that match a pattern, to another class.
#[derive(Clone, Debug)]
pub struct Rule {
    matcher: Matcher,
    kind: FailureKind,
}

#[derive(Clone, Debug)]
enum Matcher {
    Status(u16),
    Body(Regex),
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((pattern, class)) = text.rsplit_once('=').filter(|(left, _)| !left.is_empty())
        else {
            return Err("write STATUS=CLASS or PATTERN=CLASS, as in 500=bad-data".into());
        };
        let class = class.trim().replace(['_', ' '], "-");
        let kind = CLASSES.into_iter().find(|kind| kind.class() == class).ok_or_else(|| {
            format!("the classes are {}", CLASSES.map(FailureKind::class).join(", "))
        })?;
        let matcher = match pattern.trim().parse() {
            Ok(status @ 300..=599) => Matcher::Status(status),
            Ok(100..=299) => return Err("only an error status, from 300 up, can be moved".into()),
            _ => RegexBuilder::new(pattern)
                .case_insensitive(true)
                .build()
                .map(Matcher::Body)
                .map_err(|error| format!("the pattern is not a regular expression: {error}"))?,
        };
        Ok(Self { matcher, kind })
    }
}

/// The user's rules come first, in their order.
pub(super) fn classify(status: u16, body: &str, rules: &[Rule]) -> FailureKind {
    let applies = |rule: &&Rule| match &rule.matcher {
        Matcher::Status(wanted) => *wanted == status,
        Matcher::Body(pattern) => pattern.is_match(body),
    };
    if let Some(rule) = rules.iter().find(applies) {
        return rule.kind;
    }
    match status {
        300..=399 | 401 | 403..=407 | 410 | 411 | 415 | 426 | 501 => FailureKind::Misconfigured,
        // It often quotes the record, whose text must not decide the class.
        422 => FailureKind::BadData,
        413 | 507 => FailureKind::Memory,
        _ if OUT_OF_MEMORY.is_match(body) => FailureKind::Memory,
        429 | 503 => BUSY,
        400 => FailureKind::BadData,
        _ => FailureKind::Fault,
    }
}

/// How long the server asked to be left alone, in any of the forms in use.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Some(thousandfold) = text("retry-after-ms").and_then(seconds) {
        return Some(thousandfold / 1000);
    }
    if let Some(pause) = text("retry-after").and_then(seconds) {
        return Some(pause);
    }
    // The server's own clock is the one that its date is true for.
    let now = date("date").unwrap_or_else(SystemTime::now);
    date("retry-after")?.duration_since(now).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(status: u16, body: &str, rules: &[&str]) -> &'static str {
        let rules: Vec<Rule> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
        classify(status, body, &rules).class()
    }

    #[test]
    fn each_status_has_its_class() {
        let table: [(&[u16], &str); 5] = [
            (&[500, 502, 504, 408, 424], "fault"),
            (&[507, 413], "memory"),
            (&[429, 503], "busy"),
            (&[400, 422], "bad-data"),
            (&[301, 307, 401, 403, 404, 405], "misconfigured"),
        ];
        for (statuses, expected) in table {
            for &status in statuses {
                assert_eq!(class(status, "no", &[]), expected, "{status}");
            }
        }
    }

    #[test]
    fn a_body_that_names_memory_is_a_memory_error() {
        for body in
            ["java.lang.OutOfMemoryError", "CUDA out of memory", "MemoryError", "heap space"]
        {
            assert_eq!(class(500, body, &[]), "memory", "{body}");
        }
        assert_eq!(class(500, "no room at the inn", &[]), "fault");
    }

    #[test]
    fn rules_move_a_status_or_a_body() {
        assert_eq!(class(500, "", &["500=bad-data"]), "bad-data");
        assert_eq!(
            class(429, "Insufficient_Quota", &["insufficient_quota=misconfigured"]),
            "misconfigured"
        );
        assert_eq!(class(429, "slow down", &["insufficient_quota=misconfigured"]), "busy");
        assert!("500=bad".parse::<Rule>().unwrap_err().contains("bad-data"));
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        let read = |pairs: &[(&'static str, &str)]| {
            let pair =
                |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            retry_after(&pairs.iter().map(pair).collect()).map(|pause| pause.as_millis())
        };
        assert_eq!(read(&[("retry-after", "2")]), Some(2000));
        assert_eq!(read(&[("retry-after", "2"), ("retry-after-ms", "250")]), Some(250));
        let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
        assert_eq!(read(&[date, ("retry-after", "Sun, 06 Nov 1994 08:49:40 GMT")]), Some(3000));
        assert_eq!(read(&[("retry-after", "-1")]), None);
    }
}
