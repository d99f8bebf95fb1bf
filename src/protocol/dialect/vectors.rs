//! Vectors are nearly all of an embedding reply. They are checked and passed on as text, which is
//! quicker than parsing them and keeps every digit.

use std::borrow::Cow;

use serde_json::value::RawValue;

/// The value on one line, if it is an array of numbers that are not all zero.
pub(super) fn checked(value: &RawValue) -> Result<Cow<'_, [u8]>, &'static str> {
    let array = value.get().as_bytes();
    let numbers = array
        .strip_prefix(b"[")
        .and_then(|rest| rest.strip_suffix(b"]"))
        .ok_or("a vector is null, or no array")?;
    // serde has checked the grammar. With no branches, this compiles to vector instructions.
    let (has_other, has_space) = numbers.iter().fold((0, 0), |(other, space), &byte| {
        let is_other = (byte == b'"') | (byte > b'9') & (byte | 0x20 != b'e');
        (other | u8::from(is_other), space | u8::from(byte <= b' '))
    });
    let mut values = numbers
        .split(|&byte| byte == b',')
        .filter_map(|number| str::from_utf8(number.trim_ascii()).ok()?.parse::<f64>().ok());
    if has_other != 0 {
        Err("a vector holds a null, or something else that is no number")
    } else if !values.any(|value| value != 0.0) {
        Err("a vector is empty or all zeros")
    } else if has_space != 0 {
        Ok(array.iter().copied().filter(|&byte| byte > b' ').collect())
    } else {
        Ok(array.into())
    }
}

pub(super) fn length(vector: &[u8]) -> usize {
    memchr::memchr_iter(b',', vector).count() + 1
}
