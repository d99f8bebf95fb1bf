//! Feeds damaged replies and settings to the protocol's parsers.

use fastrand::Rng;

use super::framing::is_json;
use super::{Framing, Template, vectors};
use crate::damage::{damaged, seeds};
use crate::protocol::{Address, Header, Rule};

#[test]
fn a_damaged_reply_never_passes_as_sound() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let body = damaged(
            r#"{"data":[{"embedding":[0.5,-1e-3, 2],"s":"[1]"},{"embedding":[0,0.0]}]}"#,
            random,
        );
        let (rest, lifted) = vectors::lift(&body);
        if is_json(&rest) {
            let are_sound = lifted.iter().all(|vector| is_json(vector));
            assert!(are_sound && is_json(&body), "seed {seed}: {}", body.escape_ascii());
        }
        let body = damaged("{\"a\":1}\r\n[2]\n\n\"three\"\n", random);
        if let Ok((text, count)) = Framing::default().check(body, 3) {
            assert_eq!(text.iter().filter(|&&byte| byte == b'\n').count(), count, "seed {seed}");
            assert!(text.is_empty() || text.ends_with(b"\n"), "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_setting_is_parsed_or_refused() {
    let samples =
        ["dns+https://ann:p%40ss@[::1]:80/a?key=b", "X-Key: {{a.b}} c", "cuda error=memory"];
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let bytes = damaged(samples[random.usize(..samples.len())], random);
        let text = String::from_utf8_lossy(&bytes);
        if let Ok(address) = text.parse::<Address>() {
            assert!(address.to_string().parse::<Address>().is_ok(), "seed {seed}: {text}");
        }
        let _ = (text.parse::<Header>(), text.parse::<Rule>());
        let _ = Template::parse(&text).text_for(br#"{"a":{"b":"c"}}"#);
    }
}
