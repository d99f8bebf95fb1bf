//! Numbers and users' text, as a person reads them on a terminal.

use indicatif::HumanCount;

/// Users' text, with nothing in it that a terminal would obey.
pub(super) fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// With commas between the thousands.
pub(super) fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// One row of a list that is too long to be laid out as a table.
pub(super) fn tabbed<const N: usize>(cells: [String; N]) -> String {
    cells.map(|cell| plain(&cell)).join("\t") + "\n"
}
