//! How times and sizes are spelled, in flags and in files alike.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// `90s`, `10m` or `1h30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "write a time as in 500ms, 30s, 10m or 2h".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size as in 96MiB or 2GB".into())
}

/// Between two moments in RFC 3339.
pub fn time_between(earlier: &str, later: &str) -> Option<Duration> {
    let earlier = humantime::parse_rfc3339(earlier).ok()?;
    humantime::parse_rfc3339(later).ok()?.duration_since(earlier).ok()
}

/// A time in a settings file.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        duration(&text).map(Self)
    }
}

/// A number of bytes in a settings file.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        size(&text).map(Self)
    }
}

/// A moment as it is stored: microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self::of(SystemTime::now())
    }

    pub fn of(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64)
    }

    pub fn minus(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_micros((Self::now().0 - self.0).try_into().unwrap_or(0))
    }
}

/// RFC 3339, in UTC.
impl std::fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let since = Duration::from_micros(self.0.try_into().unwrap_or(0));
        humantime::format_rfc3339_micros(UNIX_EPOCH + since).fmt(formatter)
    }
}
