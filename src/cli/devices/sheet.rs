//! Reads devices and their labels from CSV, as a spreadsheet saves it.

use std::collections::{BTreeMap, btree_map::Entry};

use crate::model::{Labels, check_labels, check_name};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may stand above the header.
const PREAMBLE_ROWS: usize = 50;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Flaw {
    line: usize,
    cause: String,
}

struct Row {
    line: usize,
    cells: Vec<String>,
}

impl Row {
    fn flaw(&self, cause: impl ToString) -> Flaw {
        Flaw { line: self.line, cause: cause.to_string() }
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The columns whose name is one of these, whatever its case and punctuation.
    fn columns_named(&self, names: &[&str]) -> Vec<usize> {
        let bare = |cell: &str| cell.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        (0..self.cells.len()).filter(|column| names.contains(&bare(&self.cells[*column]).as_str())).collect()
    }

    fn id_columns(&self) -> Vec<usize> {
        let plain = self.columns_named(&["deviceid"]);
        if plain.is_empty() { self.columns_named(&["device", "id"]) } else { plain }
    }
}

/// Label keys are the column names in lower case. An empty cell says nothing about its label.
pub fn read(text: &str) -> Result<BTreeMap<String, Labels>, Flaw> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (separator, header) = find_header(&text)?;
    let [id_column] = header.id_columns()[..] else {
        return Err(header.flaw("Several columns could hold the IDs. Name the right one, alone, device_id."));
    };
    let keys: Vec<_> = header.cells.iter().map(|name| name.to_lowercase()).collect();
    if let Some((_, key)) =
        keys.iter().enumerate().find(|(at, key)| !key.is_empty() && keys[..*at].contains(key))
    {
        return Err(header.flaw(format!("Two columns are named {key:?}. Rename or remove one.")));
    }
    let mut devices = BTreeMap::new();
    for row in rows(&text, separator).filter(|row| row.line > header.line && row.cells != header.cells) {
        let (id, labels) = device(&row, &keys, id_column)?;
        match devices.entry(id) {
            Entry::Vacant(free) => drop(free.insert((row.line, labels))),
            Entry::Occupied(first) if first.get().1 == labels => {}
            Entry::Occupied(first) => {
                let (id, line) = (first.key(), first.get().0);
                return Err(row.flaw(format!("{id:?} has other labels on line {line}. Keep one row.")));
            }
        }
    }
    if devices.is_empty() {
        return Err(header.flaw("No device follows the header. Add a row for each."));
    }
    Ok(devices.into_iter().map(|(id, (_, labels))| (id, labels)).collect())
}

/// The header is the widest early row that names an ID column, and it settles the separator.
fn find_header(text: &str) -> Result<(u8, Row), Flaw> {
    let candidates = SEPARATORS
        .into_iter()
        .flat_map(|separator| rows(text, separator).take(PREAMBLE_ROWS).map(move |row| (separator, row)))
        .filter(|(_, row)| !row.id_columns().is_empty());
    candidates.min_by_key(|(_, row)| (std::cmp::Reverse(row.filled()), row.line)).ok_or_else(|| Flaw {
        line: 1,
        cause: "No column is named device_id, device or id. Add a header row like: device_id,room".to_owned(),
    })
}

/// The rows that are not empty, with their cells trimmed.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Text in memory, read flexibly, gives no errors.
    reader
        .into_records()
        .flatten()
        .map(|record| {
            // A record's position is before the blank lines that precede it.
            let (line, byte) =
                record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            let blank = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
            Row { line: line + blank, cells: record.iter().map(|cell| cell.trim().to_owned()).collect() }
        })
        .filter(|row| row.filled() > 0)
}

fn device(row: &Row, keys: &[String], id_column: usize) -> Result<(String, Labels), Flaw> {
    let id = row.cells.get(id_column).cloned().unwrap_or_default();
    check_name("The device's ID", &id).map_err(|refusal| row.flaw(refusal))?;
    if is_footer(&id) || row.cells.len() == 1 && keys.len() > 1 {
        let cause =
            format!("{id:?} looks like a note or a total. Remove the row, or add it with `devices label`.");
        return Err(row.flaw(cause));
    }
    let mut labels = Labels::new();
    for (column, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        if is_rounded(cell) {
            return Err(row.flaw(format!(
                "{cell:?} is a long number that a spreadsheet has rounded. Format the column as text and enter it again."
            )));
        }
        match keys.get(column).filter(|key| !key.is_empty()) {
            Some(_) if column == id_column => {}
            Some(key) => drop(labels.insert(key.clone(), cell.clone())),
            None => {
                let column = column + 1;
                return Err(
                    row.flaw(format!("{cell:?} is in column {column}, which has no name. Name or empty it."))
                );
            }
        }
    }
    check_labels(&labels).map_err(|refusal| row.flaw(refusal))?;
    Ok((id, labels))
}

fn is_footer(id: &str) -> bool {
    let words = id.trim_end_matches(':').to_lowercase();
    matches!(words.as_str(), "total" | "totals" | "subtotal" | "grand total" | "sum") || id.contains(": ")
}

/// Such as `3.56938E+14`, which was once an IMEI. Spreadsheets do this from twelve digits up.
fn is_rounded(cell: &str) -> bool {
    cell.to_uppercase().contains("E+")
        && cell.replace(',', ".").parse::<f64>().is_ok_and(|number| number >= 1e11)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sheet_reads_the_same_however_it_was_saved() {
        let room = Labels::from([("room".to_owned(), "Hall, east".to_owned())]);
        let expected = BTreeMap::from([("007".to_owned(), room), ("lamp".to_owned(), Labels::new())]);
        for text in [
            "device_id,room\n007,\"Hall, east\"\nlamp,\n",
            "sep=;\r\nDevice ID;Room;\r\n007;Hall, east;\r\n;;\r\nlamp;\r\n",
            "Device\r\rROOM\tID\r Hall, east \t007\u{a0}\r\tlamp",
            "id|room\n007|Hall, east\nid|room\nlamp|\nlamp|\n",
        ] {
            assert_eq!(read(text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_doubtful_sheet_is_refused_by_line_and_cause() {
        for (text, expected) in [
            ("lamp,hall\n", "line 1: No column"),
            ("id,device\n1,lamp\n", "line 1: Several columns"),
            ("id,room,Room\nlamp,a,b\n", "line 1: Two columns"),
            ("\n\nid,room\n", "line 3: No device"),
            ("id,room\r\n\r\n,hall\r\n", "line 3: The device's ID is required"),
            ("id,room\nlamp,Hall, east\n", "line 2: \"east\" is in column 3"),
            ("id,room\nlamp,a\nlamp,b\n", "line 3: \"lamp\" has other labels on line 2"),
            ("id,floor\nlamp,2\nTotal,2\n", "line 3: \"Total\" looks like a note"),
            ("id,floor\nlamp,2\nChecked by Ann\n", "line 3: \"Checked by Ann\" looks like a note"),
            ("id;room\n3,56938E+14;a\n", "line 2: \"3,56938E+14\" is a long number"),
            (
                "id,room\nlamp,\"hall\ndoor,yard\n",
                "line 2: The label \"room\" contains the control character",
            ),
        ] {
            let flaw = read(text).unwrap_err().to_string();
            assert!(flaw.starts_with(expected), "{flaw}");
        }
    }
}
