//! Every case of `tests/corpus`, in plain JSON and with schemas: binwake's records are Debezium's,
//! wherever Debezium is right.

use serde_json::json;

use crate::import::{connector_for, import, merged};
use crate::support::corpus::Case;
use crate::support::{Kafka, Mysql, Pipeline, Record, assert_none, converter};

/// The pipeline that `binwake import` gives for the connector that the case was recorded with.
fn imported(case: &Case, mysql: &Mysql, has_schemas: bool) -> Pipeline {
    let mut pipeline = Pipeline::capturing(mysql, &Kafka::shared(), &case.database);
    if case.database == "topics_unicode" {
        // It would be escaped, and the recorded prefix has none.
        pipeline.prefix.retain(|c| c != '_');
    }
    let common = json!({
        "include.schema.changes": false,
        "key.converter.schemas.enable": has_schemas,
        "value.converter.schemas.enable": has_schemas,
    });
    let options = case.file("options.json").replace("\"fx.", &format!("\"{}.", pipeline.prefix));
    let options = serde_json::from_str(&options).unwrap();
    let properties = merged(connector_for(&pipeline, common), options);
    let flags = ["--brokers", pipeline.kafka.brokers()];
    let file = import(properties, &flags).succeeds().stdout;
    let file = file.replace("{{ env.MYSQL_PASSWORD }}", mysql.account().1);
    let pipeline = pipeline.without("capture.tables").with_toml(&file);
    match case.database.as_str() {
        // Debezium publishes gh-ost's copy without being asked to.
        "ddl_tables" => pipeline.with("capture.tables", vec!["ddl_tables.*", "ddl_tables._u_gho"]),
        // It is from Debezium 3.7.
        "source_types" => pipeline.with("records.tinyint", "int8"),
        _ => pipeline,
    }
}

/// What the stop names, for a case with a value that its schema cannot hold.
fn stop_with_schemas(name: &str) -> Option<&str> {
    match name {
        "type_bigint_unsigned_long" => Some(r#"unsigned_bigint = "precise""#),
        "time_precision_connect_long_time" => Some(r#"time = "adaptive""#),
        _ => None,
    }
}

/// The cases whose cascades or ALTERs leave Debezium's topics unlike their tables.
const REPAIRED: [&str; 8] = [
    "columns_generated_invisible",
    "ddl_column_swap",
    "ddl_columns",
    "ddl_tables",
    "identifiers",
    "key_shapes",
    "key_unique_dropped",
    "transactions_undone",
];

/// The records of the log and the snapshot. Debezium has none for a repair.
fn unrepaired(name: &str, pipeline: &Pipeline) -> Vec<Record> {
    let records = pipeline.all_records().into_iter();
    let (own, repairs): (_, Vec<_>) = records.partition(|it| it.header("RepairCause").is_empty());
    assert_eq!(!repairs.is_empty(), REPAIRED.contains(&name), "whether {name} is repaired");
    own
}

fn conforms(name: &str) {
    let (case, mysql) = (Case::named(name), Mysql::shared());
    mysql.sql(&format!("DROP DATABASE IF EXISTS {}", case.database));
    mysql.script(&case.file("setup.sql"));
    let [plain, typed] = [false, true]
        .map(|has_schemas| imported(&case, &mysql, has_schemas).with("snapshot.chunk_rows", 2));
    let catch_up = || {
        let [plain, typed] = [&plain, &typed].map(|it| it.spawn(&["--until-caught-up"]));
        plain.wait().succeeds();
        match stop_with_schemas(name) {
            Some(advice) => typed.wait().exits(1).says(&[advice]),
            None => typed.wait().succeeds(),
        }
    };
    catch_up();
    mysql.script(&case.file("changes.sql"));
    catch_up();
    assert_none(&case.differences(&plain.prefix, true, &unrepaired(name, &plain)));
    // The corpus lets JSON and TIMESTAMP be spelled in any way; SELECT allows one.
    if name.starts_with("type_") && case.file("options.json").trim() == "{}" {
        plain.assert_matches();
    }
    if stop_with_schemas(name).is_none() {
        assert_none(&case.differences_with_schemas(&typed.prefix, &unrepaired(name, &typed)));
        assert_none(&converter::misread(&typed.all_records()));
    }
}

macro_rules! cases {
    ($($name:ident)*) => {
        const TESTED: &[&str] = &[$(stringify!($name)),*];
        $(#[test] fn $name() { conforms(stringify!($name)) })*
    };
}

cases! {
    columns_defaults columns_functional_index columns_generated_invisible
    columns_null_with_default crud_basic ddl_charset ddl_charset_inherited ddl_column_swap
    ddl_columns ddl_tables identifiers identifiers_ansi_quotes identifiers_backtick
    identifiers_dot key_shapes key_unique_dropped key_update transactions transactions_undone
    truncate_default type_bigint_unsigned_long type_binary_bytes type_bit type_boolean_zerofill
    type_charsets type_charsets_edge type_decimal_precise type_decimal_zerofill
    type_enum_odd_members type_enum_set type_float type_float_many_digits type_geometry
    type_integers type_json type_json_numbers type_json_opaque type_json_partial_update
    type_temporal type_temporal_ancient type_temporal_partial_zero type_temporal_zero type_text
    type_time_negative
    columns_exclude_mask columns_truncate_emoji key_message_columns time_precision_connect
    time_precision_connect_long_time time_precision_isostring time_precision_microseconds
    time_precision_nanoseconds tombstones_off transform_table_router transform_unwrap
    transform_unwrap_rewrite type_bigint_unsigned_precise type_binary_base64
    type_binary_base64_url_safe type_binary_hex type_decimal_double type_decimal_string
    heartbeat schema_changes transaction_metadata truncate_emitted
    snapshot_overrides source_query source_types topics_regex topics_schema topics_unicode
    transform_envelopes transform_fields transform_outbox transform_outbox_expanded
}

#[test]
fn no_case_is_left_out() {
    let mut cases = Case::all();
    cases.retain(|case| !TESTED.contains(&case.database.as_str()));
    assert_eq!(Vec::from_iter(cases.into_iter().map(|case| case.database)), [""; 0]);
}
