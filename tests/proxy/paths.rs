//! `weir_read` with a `path`. `src/engine/path/tests.rs` has what each kind of path selects.

use crate::support::*;

crate::in_every_format!(the_path_in_a_preview_reads_the_items_with_a_rare_value);

const ORDERS: usize = 620;

fn status(nth: usize) -> &'static str {
    if nth % 200 == 77 { "held" } else { "shipped" }
}

fn json_lines() -> String {
    let lines = (0..ORDERS).map(|nth| {
        format!(
            r#"{{"id":"O-{nth}","status":"{}","total":{nth}.10}}"#,
            status(nth)
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn json_list() -> String {
    format!("[{}]", json_lines().replace('\n', ","))
}

fn csv() -> String {
    let rows = (0..ORDERS).map(|nth| format!("O-{nth},{},{nth}.10\n", status(nth)));
    "id,status,total\n".to_owned() + &rows.collect::<String>()
}

/// A chat whose last output has been previewed.
struct Reader {
    weir: Weir,
    upstream: Upstream,
    chat: Chat,
    preview: String,
}

impl Reader {
    async fn of(mut chat: Chat, output: &str) -> Self {
        let (weir, upstream) = plain(8000, "").await;
        chat.user("Look.")
            .step("orders", &[output])
            .send(&weir)
            .await;
        let preview = upstream.last().last_result();
        Self {
            weir,
            upstream,
            chat,
            preview,
        }
    }

    async fn in_chat(output: &str) -> Self {
        Self::of(Chat::agent(Api::Chat), output).await
    }

    async fn read(&self, path: &str) -> String {
        self.read_from(path, 0).await
    }

    async fn read_from(&self, path: &str, offset: usize) -> String {
        let reference = &references(&self.preview)[0];
        let arguments = json!({"ref": reference, "path": path, "offset": offset});
        self.upstream.answer([Answer::call("weir_read", arguments)]);
        self.chat.send(&self.weir).await;
        self.upstream.last().last_result()
    }
}

async fn the_path_in_a_preview_reads_the_items_with_a_rare_value(api: Api) {
    for (output, streams) in [(json_list(), false), (json_lines(), true), (csv(), false)] {
        let reader = Reader::of(Chat::agent(api).streaming(streams), &output).await;
        let (_, rest) = reader.preview.split_once("A path for weir_read: ").unwrap();
        let answer = reader.read(rest.lines().next().unwrap()).await;
        assert_contains!(answer, "selects 3 values");
        for id in ["O-77", "O-277", "O-477"] {
            assert_contains!(reader.preview, id);
            assert_contains!(answer, id);
        }
    }
}

#[tokio::test]
async fn numbers_come_with_their_exact_totals() {
    for output in [json_list(), json_lines(), csv()] {
        let answer = Reader::in_chat(&output).await.read("$[*].total").await;
        assert_contains!(
            answer,
            "620 values, all numbers: sum 191952.00, least 0.10, greatest 619.10"
        );
    }
}

#[tokio::test]
async fn a_total_says_what_it_leaves_out() {
    let reader = Reader::in_chat(&(csv() + "O-620,shipped,n/a\nO-621,shi")).await;
    let answer = reader.read("$[*].total").await;
    assert_contains!(answer, "621 values, 620 of them numbers: sum 191952.00");
    assert_contains!(answer, "It skips 1 line");
}

#[tokio::test]
async fn a_lone_quote_in_a_table_with_tabs_swallows_no_row() {
    let mut table = "total\tcode\ttitle\n".to_owned();
    for nth in 0..3000 {
        let title = if nth == 100 { "\"Cut off" } else { "Whole" };
        table += &format!("2\tc{nth}\t{title}\n");
    }
    assert_contains!(
        Reader::in_chat(&table).await.read("$[*].total").await,
        "6000"
    );
}

#[tokio::test]
async fn money_in_quotes_is_added_up_too() {
    let quoted = json_list()
        .replace(r#"total":"#, r#"total":""#)
        .replace('}', "\"}");
    let answer = Reader::in_chat(&quoted).await.read("$[*].total").await;
    assert_contains!(answer, "all numbers in quotes: sum 191952.00");
}

#[tokio::test]
async fn a_long_answer_comes_in_pages() {
    let reader = Reader::in_chat(&csv()).await;
    let mut values = String::new();
    let mut pages = 0;
    loop {
        let answer = reader.read_from("$[*].id", values.len()).await;
        let lines: Vec<&str> = answer.splitn(3, '\n').collect();
        assert_eq!(lines[0], "[The path selects 620 values.]");
        values += lines[2];
        pages += 1;
        if lines[1].ends_with("the end]") {
            break;
        }
    }
    let ids: Vec<String> = (0..ORDERS).map(|nth| format!("\"O-{nth}\"")).collect();
    assert_eq!(values, ids.join("\n"));
    assert_gt!(pages, 1);
}

#[tokio::test]
async fn a_wrong_path_is_told_what_works() {
    let reader = Reader::in_chat(&csv()).await;
    for (path, expected) in [
        (".[] | .total", "Start with $"),
        ("$[*].total.sum()", "Counts and sums come unasked"),
        ("$.rows[*].total", "selects 0 values"),
        ("$[?length(@.id)]", "compare length"),
        ("$[?search(@.id, '(')]", "regular expression is invalid"),
        ("$[?$[?$[?@.total < 0]]]", "too much work"),
        (&format!("$[?{}@", "(".repeat(300)), "too deeply nested"),
    ] {
        let answer = reader.read(path).await;
        assert_contains!(answer, expected);
        assert_contains!(answer, "A path for weir_read: $[?@.status == 'held']");
    }
}

#[tokio::test]
async fn a_path_needs_data_and_an_empty_one_is_none() {
    let reader = Reader::in_chat(&words(1, 5000)).await;
    assert_contains!(reader.read("$[0]").await, "without \"path\"");
    assert_contains!(reader.read("").await, "characters 0 to");
}

#[tokio::test]
async fn a_deeply_nested_output_is_read_like_any_other() {
    let reader = Reader::in_chat(&("[".repeat(50_000) + &"]".repeat(50_000))).await;
    assert_contains!(reader.read("$[0][0]").await, "1 value, a list of 1 item");
    assert_contains!(reader.read("$..*").await, "too much work");
}
