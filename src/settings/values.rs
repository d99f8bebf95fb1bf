//! How the values of settings are spelled.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

pub use crate::units::duration;

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if time.is_zero() { Err("it must be above 0".into()) } else { Ok(time) }
}

pub fn memory(text: &str) -> Result<usize, String> {
    let bytes = crate::units::size(text).ok().and_then(|size| size.try_into().ok());
    bytes
        .filter(|&bytes| bytes >= 1 << 20)
        .ok_or_else(|| "write a size of at least 1MiB, as in 96MiB or 2GB".into())
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    // `localhost` has two addresses, and clients try IPv4 more reliably.
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write an address as HOST:PORT, as in 127.0.0.1:7401".into())
}

/// Requests per second, as the time between two.
pub fn request_interval(text: &str) -> Result<Duration, String> {
    let interval =
        text.trim().parse().ok().and_then(|rate: f64| Duration::try_from_secs_f64(1.0 / rate).ok());
    interval.ok_or_else(|| "write requests per second as a number above 0, as in 10 or 0.5".into())
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// A parser for a value that may hold a password, which its errors therefore do not repeat.
pub fn secret<T>() -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Clone + Send + Sync + 'static,
{
    Unquoted(PhantomData)
}

#[derive(Clone)]
struct Unquoted<T>(PhantomData<T>);

impl<T: FromStr<Err = String> + Clone + Send + Sync + 'static> TypedValueParser for Unquoted<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        value.to_string_lossy().parse().map_err(|why| {
            let flag = flag.map(ToString::to_string).unwrap_or_default();
            command
                .clone()
                .error(ErrorKind::ValueValidation, format!("invalid value for '{flag}': {why}"))
        })
    }
}
