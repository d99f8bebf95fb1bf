//! Vectors are nearly all of an embedding reply. They are checked and passed on as text, which is
//! quicker than parsing them and keeps every digit.

use std::borrow::Cow;

/// `body` with each array of numbers replaced by `[N]`, and those arrays in order.
pub(super) fn lift(body: &[u8]) -> (Vec<u8>, Vec<Cow<'_, [u8]>>) {
    let mut skeleton = Vec::new();
    let mut vectors = Vec::new();
    let mut rest = body;
    while let Some(start) = memchr::memchr2(b'"', b'[', rest) {
        skeleton.extend_from_slice(&rest[..start]);
        rest = &rest[start..];
        let used = if let Some((length, vector)) = vector_at(rest) {
            skeleton.extend_from_slice(format!("[{}]", vectors.len()).as_bytes());
            vectors.push(vector);
            length
        } else {
            let length = if rest[0] == b'"' { string_length(rest) } else { 1 };
            skeleton.extend_from_slice(&rest[..length]);
            length
        };
        rest = &rest[used..];
    }
    skeleton.extend_from_slice(rest);
    (skeleton, vectors)
}

/// How long the JSON string at the start of `text` is, quotes included.
fn string_length(text: &[u8]) -> usize {
    let mut length = 1;
    while let Some(&byte) = text.get(length) {
        length += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    length.min(text.len())
}

/// How long the array of numbers at the start of `text` is, and that array without white space.
fn vector_at(text: &[u8]) -> Option<(usize, Cow<'_, [u8]>)> {
    let inside = text.strip_prefix(b"[")?;
    let end = memchr::memchr2(b']', b'[', inside).filter(|&end| inside[end] == b']')?;
    let array = &text[..end + "[]".len()];
    if is_plain(array) {
        return Some((array.len(), array.into()));
    }
    let is_numbers =
        serde_json::from_slice::<Vec<f64>>(array).is_ok_and(|numbers| !numbers.is_empty());
    is_numbers.then(|| (array.len(), array.iter().copied().filter(|&byte| byte > b' ').collect()))
}

/// Whether it is valid JSON of the usual kind: no white space, and one digit before any point. Each
/// byte is judged by its neighbours alone, with no branch, so this compiles to vector instructions.
fn is_plain(array: &[u8]) -> bool {
    let fits = |earlier: u8, before: u8, byte: u8, after: u8| {
        let is_digit = |byte: u8| byte.wrapping_sub(b'0') < 10;
        let opens = |byte: u8| (byte == b',') | (byte == b'[');
        let is_e = |byte: u8| byte | 0x20 == b'e';
        let is_leading_zero =
            (byte == b'0') & is_digit(after) & (opens(before) | (before == b'-') & opens(earlier));
        let is_point = (byte == b'.') & is_digit(before) & (opens(earlier) | (earlier == b'-'));
        let is_sign =
            (byte == b'-') & opens(before) | ((byte == b'-') | (byte == b'+')) & is_e(before);
        let ends_digits = ((byte == b',') | is_e(byte)) & is_digit(before) & (after != b']');
        is_digit(byte) & !is_leading_zero | (is_point | is_sign) & is_digit(after) | ends_digits
    };
    let [open, first, second, ..] = *array else { return false };
    let neighbours = array.iter().zip(&array[1..]).zip(&array[2..]).zip(&array[3..]);
    let misfits = neighbours.fold(0, |misfits, (((&earlier, &before), &byte), &after)| {
        misfits | u8::from(!fits(earlier, before, byte, after))
    });
    let ends_its_number = |exponent: usize| {
        let next = array[exponent + 2..].iter().find(|byte| !byte.is_ascii_digit());
        matches!(next, Some(b',' | b']')) && array[exponent + 1] != b','
    };
    misfits == 0
        && fits(0, open, first, second)
        && memchr::memchr2_iter(b'e', b'E', array).all(ends_its_number)
}

pub(super) fn length(vector: &[u8]) -> usize {
    memchr::memchr_iter(b',', vector).count() + 1
}

pub(super) fn is_all_zeros(vector: &[u8]) -> bool {
    let texts = vector[1..vector.len() - 1].split(|&byte| byte == b',');
    let mut numbers = texts.filter_map(|text| str::from_utf8(text).ok()?.parse::<f64>().ok());
    numbers.all(|number| number == 0.0)
}

#[test]
fn nothing_but_json_is_plain() {
    const BYTES: &[u8] = b"01.,-+e ";
    for length in 0..=6 {
        for spelling in 0..BYTES.len().pow(length) {
            let inside =
                (0..length).map(|place| BYTES[spelling / BYTES.len().pow(place) % BYTES.len()]);
            let array: Vec<_> = [b'['].into_iter().chain(inside).chain([b']']).collect();
            assert!(
                !is_plain(&array) || super::framing::is_json(&array),
                "{}",
                String::from_utf8_lossy(&array)
            );
        }
    }
    assert!(is_plain(b"[0.5,-0.25,1,1.5e-05]"));
}
