//! Who may call: holders of the token, and never another site's page in a browser.

use std::io;
use std::net::{IpAddr, SocketAddr};

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::http::{StatusCode, header};
use subtle::ConstantTimeEq;

use crate::protocol::names_loopback;

pub struct Refusal {
    pub status: StatusCode,
    pub message: &'static str,
}

#[derive(Clone)]
pub enum Guard {
    Token(String),
    /// Programs on this machine.
    Loopback,
    Anyone,
}

impl Guard {
    pub fn new(address: SocketAddr, token: Option<String>, no_auth: bool) -> io::Result<Self> {
        match token.filter(|token| !token.is_empty()) {
            Some(token) => Ok(Self::Token(token)),
            None if no_auth => Ok(Self::Anyone),
            None if address.ip().is_loopback() => Ok(Self::Loopback),
            None => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!(
                    "{address} is open to other machines; set CHUNKRELAY_TOKEN, or pass --no-auth"
                ),
            )),
        }
    }

    pub fn check(&self, request: &HttpRequest) -> Result<(), Refusal> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let refuse = |status, message| Err(Refusal { status, message });
        let page = text(header::ORIGIN).and_then(|origin| origin.split_once("://"));
        let is_own_page = page.is_some_and(|(_, host)| Some(host) == text(header::HOST));
        if request.headers().contains_key(header::ORIGIN) && !is_own_page {
            return refuse(StatusCode::FORBIDDEN, "requests from web pages are refused");
        }
        match self {
            Self::Token(token) => {
                let offered = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
                let is_right = offered.is_some_and(|(scheme, offered)| {
                    scheme.eq_ignore_ascii_case("bearer")
                        && offered.as_bytes().ct_eq(token.as_bytes()).into()
                });
                let message =
                    "the token is missing or wrong; set CHUNKRELAY_TOKEN to this server's";
                if is_right { Ok(()) } else { refuse(StatusCode::UNAUTHORIZED, message) }
            }
            // A page can point its own host name at 127.0.0.1, but it cannot hide that name.
            Self::Loopback => match text(header::HOST).map(str::parse::<Authority>) {
                Some(host) if !host.as_ref().is_ok_and(|host| names_loopback(host.host())) => {
                    let message =
                        "with no token set, the Host must be localhost or a loopback address";
                    refuse(StatusCode::FORBIDDEN, message)
                }
                _ => Ok(()),
            },
            // With any Host allowed, a page could pass itself off as this server's own.
            Self::Anyone if is_own_page && !text(header::HOST).is_some_and(is_an_address) => {
                refuse(
                    StatusCode::FORBIDDEN,
                    "with --no-auth, a page must name this server by its address",
                )
            }
            Self::Anyone => Ok(()),
        }
    }
}

fn is_an_address(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|host| {
        names_loopback(host.host())
            || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
