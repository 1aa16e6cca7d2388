//! Generated lists with awkward keys and values, in every form that has paths.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::samples::lines;
use super::spec;
use crate::engine::document::{self, Document};
use crate::engine::path;
use crate::engine::preview::preview;

const SEEDS: u64 = 20;
const KEYS: [&str; 10] = [
    "status",
    "unit price",
    "it's",
    "a.b",
    "größe",
    "2024",
    "x\\y",
    "say \"hi\"",
    "[0]",
    "$",
];
const RARE_VALUES: [&str; 7] = [
    "held",
    "on 'hold'",
    "a, b",
    "c\\",
    "保留",
    "404",
    "1/2/2025",
];

/// Rows of an id, a category, a date and an amount.
struct List {
    keys: Vec<&'static str>,
    rows: Vec<[String; 4]>,
    /// The ids of the rows whose category is rare.
    odd_ids: Vec<String>,
}

impl List {
    fn generate(random: &mut Rng) -> Self {
        let mut keys = KEYS.to_vec();
        random.shuffle(&mut keys);
        let mut rows = Vec::new();
        for nth in 0..random.usize(60..200) {
            let amount = format!("{nth}.{:02}", random.u8(..100));
            rows.push([
                format!("R{nth}x"),
                "usual".into(),
                format!("3/4/{}", 1800 + nth),
                amount,
            ]);
        }
        let mut odd_ids = Vec::new();
        for _ in 0..random.usize(..4) {
            let nth = random.usize(..rows.len());
            rows[nth][1] = random.choice(RARE_VALUES).unwrap().into();
            odd_ids.push(rows[nth][0].clone());
        }
        Self {
            keys,
            rows,
            odd_ids,
        }
    }

    fn outputs(&self) -> Vec<String> {
        let items: Vec<Value> = self.rows.iter().map(|row| self.item(row)).collect();
        let nested: Vec<Value> = items
            .iter()
            .map(|item| json!({self.keys[4]: item}))
            .collect();
        let by_id: Map<String, Value> = self
            .rows
            .iter()
            .map(|row| (row[0].clone(), self.item(row)))
            .collect();
        vec![
            json!(items).to_string(),
            format!(
                "{:#}",
                json!({self.keys[4]: {self.keys[5]: items}, "page": 1})
            ),
            json!(nested).to_string(),
            json!(by_id).to_string(),
            lines(items.len(), |nth| items[nth].to_string()) + "{\"cut",
            self.table(b','),
            self.table(b'\t'),
            format!("\u{feff}{}", self.table(b';').replace('\n', "\r\n")),
        ]
    }

    fn item(&self, row: &[String; 4]) -> Value {
        let values = row
            .iter()
            .map(|cell| cell.parse().unwrap_or_else(|_| json!(cell)));
        let keys = self.keys.iter().map(|key| key.to_string());
        Value::Object(keys.zip(values).collect())
    }

    fn table(&self, delimiter: u8) -> String {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .from_writer(Vec::new());
        writer.write_record(&self.keys[..4]).unwrap();
        for row in &self.rows {
            writer.write_record(row).unwrap();
        }
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    }
}

#[track_caller]
fn check_example(output: &str) {
    let shown = preview(output, spec(400));
    let example = shown
        .lines()
        .find_map(|line| line.strip_prefix("A path for weir_read: "));
    let example = example.unwrap_or_else(|| panic!("no path: {shown}"));
    let plain = document::plain(output);
    let document = Document::read(&plain).unwrap();
    let selected = path::select(example, &document.json);
    assert!(selected.is_ok_and(|values| !values.is_empty()), "{shown}");
}

#[test]
fn the_path_in_a_preview_selects_something() {
    for seed in 0..SEEDS {
        for output in List::generate(&mut Rng::with_seed(seed)).outputs() {
            check_example(&output);
        }
    }
}

#[test]
fn documents_that_are_no_list_of_records_have_a_path_too() {
    let numbers: Vec<usize> = (0..900).collect();
    for document in [
        json!([]),
        json!(numbers),
        json!([numbers, numbers]),
        json!({"k".repeat(300): numbers}),
        json!({"std out": super::samples::csv()}),
    ] {
        check_example(&document.to_string());
    }
}

#[test]
fn the_items_with_a_rare_value_are_shown() {
    for seed in 0..SEEDS {
        let list = List::generate(&mut Rng::with_seed(seed));
        for output in list.outputs() {
            let shown = preview(&output, spec(500));
            for id in &list.odd_ids {
                assert!(shown.contains(id), "seed {seed}, {id} is missing: {shown}");
            }
        }
    }
}
