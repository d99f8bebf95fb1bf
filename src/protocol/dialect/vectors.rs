//! Vectors are nearly all of an embedding reply. They are checked and passed on as text, which is
//! quicker than parsing them and keeps every digit.

use std::borrow::Cow;

/// `body` with each array of numbers replaced by `[N]`, and those arrays in order.
pub(super) fn lift(body: &[u8]) -> (Vec<u8>, Vec<Cow<'_, [u8]>>) {
    let (mut skeleton, mut vectors, mut rest) = (Vec::new(), Vec::new(), body);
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
    let numbers =
        &inside[..memchr::memchr2(b']', b'[', inside).filter(|&end| inside[end] == b']')?];
    // With no branches, this compiles to vector instructions.
    let (has_other, has_space) = numbers.iter().fold((0, 0), |(other, space), &byte| {
        let is_numeric =
            (byte.wrapping_sub(b'+') <= b'9' - b'+') & (byte != b'/') | (byte | 0x20 == b'e');
        (other | u8::from(!is_numeric & (byte > b' ')), space | u8::from(byte <= b' '))
    });
    let array = &text[..numbers.len() + 2];
    let without_space = || array.iter().copied().filter(|&byte| byte > b' ').collect();
    (has_other == 0 && !numbers.trim_ascii().is_empty()).then(|| {
        (array.len(), if has_space == 0 { array.into() } else { Cow::Owned(without_space()) })
    })
}

pub(super) fn length(vector: &[u8]) -> usize {
    memchr::memchr_iter(b',', vector).count() + 1
}

pub(super) fn is_all_zeros(vector: &[u8]) -> bool {
    let numbers = vector[1..vector.len() - 1].split(|&byte| byte == b',');
    !numbers
        .filter_map(|number| str::from_utf8(number).ok()?.parse::<f64>().ok())
        .any(|number| number != 0.0)
}
