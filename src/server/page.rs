//! Puts the dashboard's files together as one page, which may load nothing else.

use std::io;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};

use crate::machine::random_hex;

const PAGE: &str = include_str!("dashboard/page.html");
const STYLE: &str = include_str!("dashboard/style.css");
/// Each comes after those that it imports.
const MODULES: [&str; 6] = [
    include_str!("dashboard/words.js"),
    include_str!("dashboard/elements.js"),
    include_str!("dashboard/pace.js"),
    include_str!("dashboard/charts.js"),
    include_str!("dashboard/panels.js"),
    include_str!("dashboard/main.js"),
];

pub(super) fn response(status: StatusCode) -> io::Result<HttpResponse> {
    let nonce = random_hex(16)?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    );
    let style = format!("<style nonce=\"{nonce}\">\n{STYLE}</style>");
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">\n{}</script>", script());
    Ok(HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .insert_header((header::CONTENT_SECURITY_POLICY, policy))
        .body(PAGE.replace("<!-- style -->", &style).replace("<!-- script -->", &script)))
}

/// The modules share one scope here, so their imports are left out.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}

#[test]
fn each_import_fits_on_the_one_line_that_is_left_out() {
    assert!(!script().contains(".js\";"));
}
