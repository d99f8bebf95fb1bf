//! Lays text out in columns.

use std::fmt;

use super::words::plain;

/// Columns under headings. A heading that starts with `>` puts its column to the right. A column
/// with nothing in it is left out, and so is a row of blank headings.
pub(super) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    gap: &'static str,
}

struct Column {
    title: String,
    is_to_the_right: bool,
    widest_cell: usize,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let columns = headings.into_iter().map(|heading| Column::new(heading.as_ref())).collect();
        Self { columns, rows: Vec::new(), gap: "  " }
    }

    /// With one space between the columns.
    pub fn narrow(self) -> Self {
        Self { gap: " ", ..self }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        let row: Vec<_> = cells.into_iter().map(|cell| plain(&cell)).collect();
        debug_assert_eq!(row.len(), self.columns.len());
        for (column, cell) in self.columns.iter_mut().zip(&row) {
            column.widest_cell = column.widest_cell.max(cell.chars().count());
        }
        self.rows.push(row);
    }

    fn write_row(&self, formatter: &mut fmt::Formatter<'_>, row: &[String]) -> fmt::Result {
        let used = self.columns.iter().zip(row).filter(|(column, _)| column.widest_cell > 0);
        let cells: Vec<_> = used.map(|(column, cell)| column.pad(cell)).collect();
        writeln!(formatter, "{}", cells.join(self.gap).trim_end())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles: Vec<_> = self.columns.iter().map(|column| column.title.clone()).collect();
        if titles.iter().any(|title| !title.is_empty()) {
            self.write_row(formatter, &titles)?;
        }
        self.rows.iter().try_for_each(|row| self.write_row(formatter, row))
    }
}

impl Column {
    fn new(heading: &str) -> Self {
        Self {
            title: heading.strip_prefix('>').unwrap_or(heading).to_owned(),
            is_to_the_right: heading.starts_with('>'),
            widest_cell: 0,
        }
    }

    /// `format!` would panic at a width beyond 65,535, which a document can have.
    fn pad(&self, cell: &str) -> String {
        let width = self.widest_cell.max(self.title.chars().count());
        let padding = " ".repeat(width - cell.chars().count());
        if self.is_to_the_right { padding + cell } else { format!("{cell}{padding}") }
    }
}

#[test]
fn columns_line_up_and_empty_ones_are_left_out() {
    let mut table = Table::new(["name", "unused", ">n"]);
    table.add(["ч\n", "", "7"].map(String::from));
    table.add(["longer", "", "100"].map(String::from));
    assert_eq!(table.to_string(), "name      n\nч\\n       7\nlonger  100\n");
}
