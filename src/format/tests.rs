use serde_json::json;

use super::codec::Framing;
use super::*;
use crate::config::{Pipeline, RecordFormat};
use crate::model::{Change, Charsets, Date, Operation, Records, TopicId, Unscaled, Value};
use crate::tests::pipeline as config;

const ZERO_DATE: Value = Value::Date(Date { year: 2020, month: 5, day: 0 });
const TARGET: Target = Target { topic: TopicId(0), schema_ids: [1, 258] };

fn encoder(columns: serde_json::Value, key: &[&str]) -> TableEncoder {
    plan(&config(""), columns, key).unwrap()
}

fn plan(
    config: &Pipeline,
    columns: serde_json::Value,
    key: &[&str],
) -> Result<TableEncoder, EncodeError> {
    let parts: Vec<_> = key.iter().map(|name| json!({"column": name})).collect();
    let indexes = if key.is_empty() {
        json!([])
    } else {
        json!([{"name": "PRIMARY", "kind": "primary", "parts": parts}])
    };
    let table = json!({
        "name": {"database": "shop", "table": "t"}, "columns": columns, "indexes": indexes,
        "charset": "utf8mb4", "engine": "innodb",
    });
    TableEncoder::plan(
        &serde_json::from_value(table).unwrap(),
        &Default::default(),
        config,
        &Charsets::default(),
    )
}

/// The text that is registered for the values of a table with these columns.
pub(crate) fn avro_envelope<const N: usize>(columns: [(&str, Schema); N]) -> String {
    let schema = envelope::debezium::schema("fx.t", Schema::record("fx.t.Value", columns));
    let framing = Framing::new(RecordFormat::Avro, "values", &schema, &config("").records);
    framing.registry_schema.unwrap().unwrap().text_after(&[], false)
}

fn years(key: &[&str]) -> TableEncoder {
    encoder(
        ["a", "b", "c", "d"]
            .map(|name| json!({"name": name, "type": "year", "nullable": false}))
            .into(),
        key,
    )
}

/// Of each record: its operation, key, headers, and value as far as `source`.
fn outlines(
    encoder: &TableEncoder,
    before: Option<&[Value]>,
    after: Option<&[Value]>,
) -> Vec<String> {
    outlines_with(&config(""), &mut Scratch::default(), encoder, before, after)
}

fn outlines_with(
    config: &Pipeline,
    scratch: &mut Scratch,
    encoder: &TableEncoder,
    before: Option<&[Value]>,
    after: Option<&[Value]>,
) -> Vec<String> {
    let mut records = Records::default();
    encoder
        .encode(
            &Change { before, after },
            Operation::Create,
            &SourceBlock::new(config),
            0,
            TARGET,
            scratch,
            &mut records,
        )
        .unwrap();
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"-").to_vec()).unwrap();
    let outline = |record: &crate::model::Record| {
        let mut headers: Vec<_> = records.headers(record).collect();
        assert_eq!(headers.pop(), Some((&b"RetryCount"[..], Some(&b"0"[..]))));
        let headers = headers
            .into_iter()
            .map(|(name, value)| format!("{}={} ", text(Some(name)), text(value)));
        let value = text(records.value(record));
        let images = value.split(",\"source\"").next().unwrap();
        format!(
            "{:?} {} {}{images}",
            record.operation,
            text(records.key(record)),
            headers.collect::<String>()
        )
    };
    records.list.iter().map(outline).collect()
}

#[test]
fn the_envelope_has_debezium_s_fields_in_its_order() {
    let mut source = SourceBlock::new(&config(""));
    source.update(&Provenance {
        ts_us: 1_700_000_000_123_456,
        server_id: 7,
        gtid: Some("0-1-2"),
        file: "binlog.000003",
        pos: 4,
        thread: Some(9),
        snapshot: false,
        now_ns: 1_700_000_001_987_654_321,
    });
    let mut records = Records::default();
    let change = Change { before: None, after: Some(&[1, 2, 3, 4].map(Value::Int)) };
    years(&["a"])
        .encode(
            &change,
            Operation::Create,
            &source,
            12,
            TARGET,
            &mut Scratch::default(),
            &mut records,
        )
        .unwrap();
    let want = concat!(
        r#"{"before":null,"after":{"a":1,"b":2,"c":3,"d":4},"source":{"version":""#,
        env!("CARGO_PKG_VERSION"),
        r#"","connector":"mysql","name":"fx","ts_ms":1700000000123,"snapshot":"false","db":"shop","#,
        r#""sequence":null,"ts_us":1700000000123456,"ts_ns":1700000000123456000,"table":"t","#,
        r#""server_id":7,"gtid":"0-1-2","file":"binlog.000003","pos":4,"row":12,"thread":9,"#,
        r#""query":null},"transaction":null,"op":"c","ts_ms":1700000001987,"#,
        r#""ts_us":1700000001987654,"ts_ns":1700000001987654321}"#,
    );
    assert_eq!(str::from_utf8(records.value(&records.list[0]).unwrap()), Ok(want));
}

#[test]
fn an_update_has_both_images_whichever_columns_changed() {
    let encoder = years(&[]);
    for changed in 0..16 {
        let after @ [a, b, c, d] = [0, 1, 2, 3].map(|column| 100 * (changed >> column & 1));
        let got = outlines(&encoder, Some(&[Value::Int(0); 4]), Some(&after.map(Value::Int)));
        assert_eq!(
            got,
            [format!(
                r#"Update - {{"before":{{"a":0,"b":0,"c":0,"d":0}},"after":{{"a":{a},"b":{b},"c":{c},"d":{d}}}"#
            )]
        );
    }
}

#[test]
fn a_key_change_is_a_delete_a_tombstone_and_a_create() {
    let columns = json!([
        {"name": "m", "type": "decimal", "precision": 9, "scale": 8, "unsigned": false, "nullable": false},
        {"name": "s", "type": "var_char", "length": 9, "charset": "utf8mb4", "nullable": false},
    ]);
    let decimal = |digits| {
        let mut number = Unscaled::default();
        number.push(1, digits);
        Value::Decimal(number)
    };
    let (before, after) =
        ([decimal(150), Value::Text(b"a")], [decimal(15), Value::Text("\"😀".as_bytes())]);
    let want = [
        r#"Delete {"s":"a","m":"AJY="} __debezium.newkey={"s":"\"😀","m":1.5E-7} {"before":{"m":"AJY=","s":"a"},"after":null"#,
        r#"Tombstone {"s":"a","m":"AJY="} __debezium.newkey={"s":"\"😀","m":1.5E-7} -"#,
        r#"Create {"s":"\"\uD83D\uDE00","m":"Dw=="} __debezium.oldkey={"s":"a","m":0.00000150} {"before":null,"after":{"m":"Dw==","s":"\"\uD83D\uDE00"}"#,
    ];
    assert_eq!(outlines(&encoder(columns, &["s", "m"]), Some(&before), Some(&after)), want);
}

#[test]
fn zero_dates_are_replaced_and_counted_but_keep_their_identity() {
    let columns = json!([{"name": "k", "type": "date", "nullable": false}, {"name": "v", "type": "date", "nullable": true}]);
    let encoder = encoder(columns, &["k"]);
    let scratch = &mut Scratch::default();
    let got = outlines_with(&config(""), scratch, &encoder, None, Some(&[ZERO_DATE; 2]));
    let header = r#"InvalidDates={"k":"2020-05-00","v":"2020-05-00"}"#;
    let want =
        format!(r#"Create {{"k":-1840480}} {header} {{"before":null,"after":{{"k":0,"v":null}}"#);
    assert_eq!(got, [want]);
    assert_eq!(encoder.take_zero_dates(scratch), [("k".to_owned(), 1), ("v".to_owned(), 1)]);
    assert_eq!(encoder.take_zero_dates(scratch), []);
    let other = Value::Date(Date { year: 2020, month: 0, day: 5 });
    assert_ne!(encoder.identity(&[ZERO_DATE; 2]), encoder.identity(&[other; 2]));
    assert_eq!(encoder.identity(&[ZERO_DATE; 2]), encoder.identity(&[ZERO_DATE, other]));
}

#[test]
fn a_label_that_is_not_known_leaves_no_record() {
    let encoder = encoder(
        json!([{"name": "e", "type": "enum", "labels": ["a", {"shown": "?"}], "nullable": false}]),
        &["e"],
    );
    let errors = [
        (2, EncodeError::UnprovenLabel { column: "e".into(), label: 1 }),
        (3, EncodeError::Unfit { column: "e".into(), why: error::Unfit::UnknownLabel }),
    ];
    for (index, want) in errors {
        let mut records = Records::default();
        let change = Change { before: Some(&[Value::UInt(index)]), after: Some(&[Value::UInt(1)]) };
        assert_eq!(
            encoder.encode(
                &change,
                Operation::Update,
                &SourceBlock::new(&config("")),
                0,
                TARGET,
                &mut Scratch::default(),
                &mut records
            ),
            Err(want)
        );
        assert!(records.list.is_empty() && records.bytes.is_empty());
    }
}

/// The records of an update of the key from 1 to 2, without their envelopes' `source`.
fn key_update(sections: &str) -> Vec<String> {
    let config = config(sections);
    let columns = json!([{"name": "id", "type": "year", "nullable": false}]);
    let encoder = plan(&config, columns, &["id"]).unwrap();
    outlines_with(
        &config,
        &mut Scratch::default(),
        &encoder,
        Some(&[Value::Int(1)]),
        Some(&[Value::Int(2)]),
    )
}

#[test]
fn a_key_update_is_skipped_only_as_an_update() {
    let operations = |skipped| {
        let outlines = key_update(&format!("records.skip_operations = '{skipped}'"));
        Vec::from_iter(outlines.iter().filter_map(|it| it.split(' ').next())).join(" ")
    };
    assert_eq!(operations("none"), "Delete Tombstone Create");
    assert_eq!(operations("delete"), "Delete Tombstone Create");
    assert_eq!(operations("create"), "Delete Tombstone Create");
    assert_eq!(operations("update"), "");
}

/// The schemas of the key and of the value, as JSON has them.
fn schemas(sections: &str, columns: serde_json::Value) -> [String; 2] {
    let config = config(&format!("records.format = 'json-schemas'\n{sections}"));
    let (encoder, mut records) = (plan(&config, columns, &["id"]).unwrap(), Records::default());
    let (source, scratch) = (SourceBlock::new(&config), &mut Scratch::default());
    let change = Change { before: None, after: Some(&[Value::Null]) };
    encoder.encode(&change, Operation::Create, &source, 0, TARGET, scratch, &mut records).unwrap();
    let parts = [records.key(&records.list[0]), records.value(&records.list[0])];
    parts.map(|it| String::from_utf8(it.unwrap().to_vec()).unwrap())
}

#[test]
fn a_rule_has_its_own_mode_for_the_names_that_it_gives() {
    for (general, own, want) in [
        ("avro", "", "all_t."),
        ("avro", ", names = 'none'", "all-t."),
        ("none", ", names = 'avro'", "all_t."),
    ] {
        let sections = format!(
            "records.names = '{general}'
            routing.rules = [{{ regex = '.*', replacement = 'all-t'{own} }}]"
        );
        let [key, value] =
            schemas(&sections, json!([{"name": "id", "type": "year", "nullable": false}]));
        assert!(key.contains(&format!("{want}Key")), "{key}");
        assert!(value.contains(&format!("{want}Envelope")), "{value}");
    }
}

#[test]
fn truncation_marks_the_schema_of_what_may_be_longer_whatever_its_type() {
    let rule = "columns.truncate = [{ columns = '*.*.*', length = 3 }]";
    for (mut column, is_marked) in [
        (json!({"type": "year"}), true),
        (json!({"type": "bit", "bits": 4}), true),
        (json!({"type": "bit", "bits": 3}), false),
    ] {
        (column["name"], column["nullable"]) = (json!("id"), json!(false));
        let [key, value] = schemas(rule, json!([column]));
        assert_eq!(value.contains("truncateLength"), is_marked, "{value}");
        assert!(!key.contains("truncateLength"));
    }
}

#[test]
fn a_flattened_delete_follows_its_mode() {
    let deletes = |mode| {
        let mut outlines = key_update(&format!(
            "flatten = {{ enabled = true, deletes = '{mode}', fields = 'source.db:d, gtid', \
             field_prefix = '', headers = 'op, table, gtid' }}"
        ));
        assert!(outlines.pop().unwrap().starts_with("Create"));
        Vec::from_iter(
            outlines.iter().map(|it| it.replace(r#" {"id":1} __debezium.newkey={"id":2}"#, "")),
        )
    };
    let rewritten = r#"Delete __op=d __table=t {"id":1,"__deleted":"true","d":"shop","gtid":null}"#;
    assert_eq!(deletes("drop"), [""; 0]);
    assert_eq!(deletes("tombstone"), ["Delete __op=d __table=t -"]);
    assert_eq!(deletes("delete-to-tombstone"), ["Delete __op=d __table=t -"]);
    assert_eq!(deletes("rewrite"), [rewritten]);
    assert_eq!(deletes("rewrite-with-tombstone"), [rewritten, "Tombstone __op=d -"]);
}

#[test]
fn an_added_field_may_not_take_a_column_s_name() {
    let config = config("flatten = { enabled = true, fields = 'op', field_prefix = '' }");
    let planned = plan(&config, json!([{"name": "op", "type": "year", "nullable": true}]), &[]);
    assert_eq!(planned.err(), Some(EncodeError::FieldTwice { field: "op".into() }));
}

#[test]
fn a_table_with_no_included_column_has_empty_images() {
    let none = "columns.include = 'other.*.*'\n";
    let insert = |sections: &str| {
        let config = config(sections);
        let columns = json!([{"name": "id", "type": "year", "nullable": false}]);
        let encoder = plan(&config, columns, &[]).unwrap();
        outlines_with(&config, &mut Scratch::default(), &encoder, None, Some(&[Value::Int(1)]))
            .remove(0)
    };
    assert!(insert(none).ends_with(r#"{"before":null,"after":{}"#));
    assert!(insert(&format!("{none}flatten.enabled = true")).ends_with(" {}"));
}

#[test]
fn each_event_of_a_change_has_its_own_order_in_the_transaction() {
    let (mut source, mut records) = (SourceBlock::new(&config("")), Records::default());
    source.set_transaction(Some("tx"));
    source.set_order(7, 3);
    let (before, after) = ([Value::Int(1); 4], [Value::Int(2); 4]);
    let change = Change { before: Some(&before), after: Some(&after) };
    assert_eq!(
        years(&["a"]).encode(
            &change,
            Operation::Update,
            &source,
            0,
            TARGET,
            &mut Scratch::default(),
            &mut records
        ),
        Ok(2)
    );
    let values = records.list.iter().filter_map(|record| records.value(record));
    let blocks = values.map(|value| {
        let value: serde_json::Value = serde_json::from_slice(value).unwrap();
        json!([value["op"], value["transaction"]])
    });
    let want = [("d", 8, 4), ("c", 9, 5)].map(|(op, all, own)| {
        json!([op, {"id": "tx", "total_order": all, "data_collection_order": own}])
    });
    assert_eq!(Vec::from_iter(blocks), want);
}

#[test]
fn avro_has_the_schema_s_id_and_a_branch_before_each_optional_value() {
    let config = config("records.format = 'avro'\nregistry.url = 'http://127.0.0.1:1'");
    let columns = json!([
        {"name": "id", "type": "year", "nullable": false},
        {"name": "plain", "type": "year", "nullable": true},
        {"name": "defaulted", "type": "year", "nullable": true, "default": {"literal": "2001"}},
    ]);
    let (encoder, mut records) = (plan(&config, columns, &["id"]).unwrap(), Records::default());
    let before = [Value::Int(1), Value::Null, Value::Int(3)];
    let after = [Value::Int(1), Value::Int(2), Value::Null];
    let change = Change { before: Some(&before), after: Some(&after) };
    encoder
        .encode(
            &change,
            Operation::Update,
            &SourceBlock::new(&config),
            0,
            TARGET,
            &mut Scratch::default(),
            &mut records,
        )
        .unwrap();
    assert_eq!(records.key(&records.list[0]).unwrap(), [0, 0, 0, 0, 1, 2]);
    let images = [[0, 0, 0, 1, 2], [2, 2, 0, 0, 6], [2, 2, 2, 4, 2]].concat();
    assert_eq!(records.value(&records.list[0]).unwrap()[..15], images);
}

#[test]
fn rows_of_one_shared_plan_choose_their_topics_and_schema_ids() {
    let config = config("records.format = 'avro'\nregistry.url = 'http://127.0.0.1:1'");
    let columns = json!([{"name": "id", "type": "year", "nullable": false}]);
    let (encoder, source) = (plan(&config, columns, &["id"]).unwrap(), SourceBlock::new(&config));
    let delete = |topic, schema_ids| {
        let change = Change { before: Some(&[Value::Int(1)]), after: None };
        let target = Target { topic: TopicId(topic), schema_ids };
        let (scratch, mut records) = (&mut Scratch::default(), Records::default());
        encoder
            .encode(&change, Operation::Delete, &source, 0, target, scratch, &mut records)
            .unwrap();
        let id = |bytes: Option<&[u8]>| bytes.map(|bytes| bytes[4]);
        let ids =
            records.list.iter().map(|it| (it.topic.0, id(records.key(it)), id(records.value(it))));
        Vec::from_iter(ids)
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| delete(2, [7, 8]));
        assert_eq!(delete(1, [5, 6]), [(1, Some(5), Some(6)), (1, Some(5), None)]);
        assert_eq!(other.join().unwrap(), [(2, Some(7), Some(8)), (2, Some(7), None)]);
    });
}

#[test]
fn only_what_begins_with_a_schema_s_id_is_to_be_registered() {
    let registered = |formats: &str, key: &[&str]| {
        let config =
            config(&format!("records = {{ {formats} }}\nregistry.url = 'http://127.0.0.1:1'"));
        let columns = json!([{"name": "id", "type": "year", "nullable": false}]);
        let texts = plan(&config, columns, key).unwrap().registry_schemas().unwrap();
        texts.map(|text| text.is_some_and(|it| it.reader(0).is_some()))
    };
    assert_eq!(registered("format = 'avro'", &["id"]), [true, true]);
    assert_eq!(registered("format = 'avro'", &[]), [false, true]);
    assert_eq!(registered("format = 'json-schemas', key_format = 'avro'", &["id"]), [true, false]);
}

#[test]
fn a_rewritten_delete_of_a_row_without_included_columns_is_json() {
    let config =
        config("columns.include = 'other.*.*'\nflatten = { enabled = true, deletes = 'rewrite' }");
    let columns = json!([{"name": "id", "type": "year", "nullable": false}]);
    let (encoder, mut records) = (plan(&config, columns, &[]).unwrap(), Records::default());
    let row = Schema::required(connect::Type::Struct(Vec::new()));
    encoder.encode_delete(
        Some(b"1"),
        (b"{}", &row),
        &SourceBlock::new(&config),
        TARGET,
        &mut records,
    );
    assert_eq!(records.value(&records.list[0]).unwrap(), br#"{"__deleted":"true"}"#);
}
