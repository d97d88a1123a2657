//! CSV as spreadsheets save it. The header is the first row that has all the columns that are wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use csv::{ReaderBuilder, StringRecord};
use vmjobs_plumbing::job_files;
use vmjobs_schemas::decode_lines;

/// Follows the file as a row of its own, unless a quote that was never closed has taken it in.
const END: &str = "\u{1}";

pub struct Text {
    pub name: String,
    text: String,
}

pub struct Row {
    pub line: usize,
    /// By the column's name, in lower case.
    pub cells: BTreeMap<String, String>,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, String> {
        let (name, bytes) = (job_files::name_of(path), job_files::contents(path)?);
        let text = decode_lines(&bytes)
            .map_err(|_| format!("{name}: this is not UTF-8 text; save it as \"CSV UTF-8\""))?;
        Ok(Self { name, text: format!("{text}\n{END}") })
    }

    /// Every row below the header that is not empty, or the problem with each that is bad.
    pub fn rows(&self, columns: &BTreeSet<String>) -> Result<Vec<Row>, Vec<String>> {
        let name = &self.name;
        let named = |record: &StringRecord| {
            columns.iter().filter(|column| record.iter().any(|cell| is(cell, column))).count()
        };
        // Of equals, the last is taken.
        let candidates = [b'\t', b';', b','].into_iter().flat_map(|delimiter| {
            let best = self
                .records(delimiter)
                .enumerate()
                .min_by_key(|(_, (_, record))| columns.len() - named(record));
            best.map(|(place, (_, header))| (delimiter, place, header))
        });
        let (delimiter, place, header) =
            candidates.max_by_key(|(.., header)| named(header)).expect("the end is a row");
        let position = |column: &String| match Vec::from_iter(
            header.iter().enumerate().filter(|(_, cell)| is(cell, column)),
        )[..]
        {
            [(position, _)] => Ok((column.clone(), position)),
            [] => Err(vec![format!("{name}: no header has the column `{column}`")]),
            _ => Err(vec![format!("{name}: the header has the column `{column}` twice")]),
        };
        let positions: Vec<_> = columns.iter().map(position).collect::<Result<_, _>>()?;

        let mut records: Vec<_> = self.records(delimiter).skip(place + 1).collect();
        if let Some((line, _)) = records.pop().filter(|(_, last)| *last != vec![END]) {
            return Err(vec![format!("{name}:{line}: a quote is never closed")]);
        }
        let (mut rows, mut problems) = (Vec::new(), Vec::new());
        for (line, record) in
            records.into_iter().filter(|(_, record)| record.iter().any(|cell| !cell.trim().is_empty()))
        {
            let mut refuse = |why: String| problems.push(format!("{name}:{line}: {why}"));
            if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
                refuse(format!(
                    "the row has more cells than the header; quote a cell that holds `{}`",
                    delimiter as char
                ));
            } else if named(&record) == columns.len() {
                refuse("the row repeats the header".into());
            }
            let cell = |(column, position): &(String, usize)| {
                (column.clone(), record.get(*position).unwrap_or_default().trim().to_owned())
            };
            let cells: BTreeMap<_, _> = positions.iter().map(cell).collect();
            cells
                .iter()
                .filter(|(_, cell)| cell.is_empty())
                .for_each(|(column, _)| refuse(format!("the cell of `{column}` is empty")));
            rows.push(Row { line, cells });
        }
        problems.extend(rows.is_empty().then(|| format!("{name}: there is no row below the header")));
        if problems.is_empty() { Ok(rows) } else { Err(problems) }
    }

    /// Each with the line that it starts on.
    fn records(&self, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            .from_reader(self.text.as_bytes());
        reader.into_records().map(|record| {
            let record = record.expect("it is text in memory, and rows may have any length");
            let position = record.position().expect("it was read");
            // The position is before the empty lines that were skipped.
            let skipped = self.text.as_bytes()[position.byte() as usize..]
                .iter()
                .take_while(|byte| **byte == b'\n')
                .count();
            (position.line() as usize + skipped, record)
        })
    }
}

fn is(cell: &str, column: &str) -> bool {
    cell.trim().to_lowercase() == column
}
