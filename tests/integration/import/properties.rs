//! What becomes of each property: translated, not needed, or unsupported.

use serde_json::{Value, json};

use super::{connector, file, import, import_files, merged};

const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";

#[test]
fn each_property_is_reported() {
    let more = json!({
        "tasks.max": 1,
        "snapshot.locking.mode": "none",
        "enable.time.adjuster": false,
        "heartbeat.action.query": "UPDATE beat SET at = NOW()",
        "decimal.handling.mode": "String",
        "converters": "b",
        "b.type": "TinyIntOneToBooleanConverter",
        "b.selector": "shop.a.*, shop.b.paid",
        "transforms.unlisted.type": "com.example.Unused",
    });
    let imported = import(more.clone(), &[]).says(&[
        "not needed: tasks.max",
        "not needed: enable.time.adjuster",
        "not needed: transforms.unlisted.type",
        "WARN",
        "unsupported: heartbeat.action.query",
    ]);
    let names = connector(more);
    let imported =
        imported.says(&Vec::from_iter(names.as_object().unwrap().keys().map(|it| &**it)));
    let records = &file(imported)["records"];
    assert_eq!(records["decimal"], "string");
    assert_eq!(records["boolean"], "boolean");
    assert_eq!(records["boolean_columns"], json!(["/shop.a.*/", "/shop.b.paid/"]));
}

#[test]
fn one_that_would_change_the_records_must_be_accepted_by_name() {
    let boolean = "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter";
    for (name, more) in [
        ("topic.naming.strategy", json!({"topic.naming.strategy": "a.B"})),
        ("database.tinyInt1isBit", json!({"database.tinyInt1isBit": false})),
        ("time.precision.mode", json!({"time.precision.mode": "adaptive"})),
        ("snapshot.mode", json!({"snapshot.mode": "always"})),
        (
            "producer.override.partitioner.class",
            json!({"producer.override.partitioner.class": "a.B"}),
        ),
        (
            "key.converter",
            json!({"key.converter": "com.example.XmlConverter", "key.converter.a": 1}),
        ),
        (
            "b.length.checker",
            json!({"converters": "b", "b.type": boolean, "b.length.checker": false}),
        ),
        ("dates.type", json!({"converters": "dates", "dates.type": "a.B", "dates.format": "y"})),
        (
            "transforms.box.type",
            json!({
                "transforms": "box",
                "transforms.box.type": "com.example.OwnRouter",
                "transforms.box.route.by.field": "kind",
            }),
        ),
        (
            "transforms.u.predicate",
            json!({
                "transforms": "u",
                "transforms.u.type": "ByLogicalTableRouter",
                "transforms.u.topic.regex": "a",
                "transforms.u.topic.replacement": "b",
                "transforms.u.predicate": "p",
            }),
        ),
        (
            "transforms.u.add.feilds",
            json!({"transforms": "u", "transforms.u.type": UNWRAP, "transforms.u.add.feilds": "op"}),
        ),
    ] {
        let refused = import(more.clone(), &["--accept", "another"]).exits(2);
        assert_eq!(refused.says(&[&format!("add --accept {name}\n")]).stdout, "");
        let accepted = import(more, &["--accept", name]).succeeds().warns_of(name);
        assert!(accepted.stdout.contains(&format!("# Goes without {name}.")));
    }
}

#[test]
fn one_that_no_record_would_show_need_not_be() {
    let custom =
        |mode| import(json!({"snapshot.query.mode": "custom", "snapshot.mode": mode}), &[]);
    custom("no_data").succeeds().warns_of("snapshot.query.mode");
    custom("initial").exits(2).says(&["--accept snapshot.query.mode"]);

    let strays = json!({"table.inclde.list": "a.b", "owner": "payments"});
    let imported = import(strays.clone(), &[]).warns_of("owner");
    assert!(file(imported.says(&["Did you mean table.include.list?"]))["capture"].is_null());
    import(strays, &["--debezium", "4.0"]).exits(2).says(&["--accept owner"]);

    const JOIN: &str = "snapshot.select.statement.overrides.a.b";
    let config = connector(json!({
        "snapshot.select.statement.overrides": "a.b",
        JOIN: "SELECT b.* FROM a.b JOIN a.c USING (id)",
        "slot.name": "s",
        "group.id": "g",
    }))
    .to_string();
    let from = |snapshot: bool| {
        let offset = json!({"file": "binlog.000001", "pos": 4, "snapshot": snapshot}).to_string();
        import_files(config.as_bytes(), &[("offset", &offset)], &["--offsets", "offset"])
    };
    from(false).succeeds().warns_of(JOIN).says(&["slot.name", "group.id"]);
    from(true).exits(2).says(&[JOIN]);
}

#[test]
fn the_enabled_channels_of_signals_are_kept() {
    const CHANNELS: &str = "signal.enabled.channels";
    let table = json!({"signal.data.collection": "shop.signals"});
    for (more, want) in [
        (json!({}), json!({"table": "shop.signals"})),
        (json!({CHANNELS: "kafka"}), json!({"topic": "shop-signal"})),
        (
            json!({CHANNELS: "source, kafka, jmx", "signal.kafka.topic": "s"}),
            json!({"table": "shop.signals", "topic": "s"}),
        ),
    ] {
        assert_eq!(file(import(merged(table.clone(), more), &[]))["signals"], want);
    }
}

#[test]
fn a_connector_that_outlives_a_purge_repairs_after_one() {
    const ON_ERROR: &str = "snapshot.mode.configuration.based.snapshot.on.data.error";
    for (more, want) in [
        (json!({"snapshot.mode": "when_needed"}), json!("repair")),
        (json!({"snapshot.mode": "configuration_based", ON_ERROR: true}), json!("repair")),
        (json!({"snapshot.mode": "initial", ON_ERROR: true}), Value::Null),
    ] {
        assert_eq!(file(import(more, &[]).hides("unsupported"))["repair"]["purged_log"], want);
    }
}

#[test]
fn a_value_that_cannot_be_read_fails_even_if_accepted() {
    for (name, value, why) in [
        ("tombstones.on.delete", "yes", "true or false"),
        ("heartbeat.interval.ms", "1s", "whole number"),
        ("skipped.operations", "c,x", "write c, u, d, t or none"),
        ("message.key.columns", "shop.t", "table:column"),
        ("transforms", "lost", "transforms.lost.type is missing"),
        ("column.mask.with.many.chars", "a.b.c", "N.chars"),
        ("table.include.list", "shop.(a", "regular expression"),
        ("database.server.id", "0", "server_id"),
        ("topic.prefix", "a b", "topic_prefix"),
    ] {
        import(json!({name: value}), &["--accept", name]).exits(2).says(&[why]);
    }
}

#[test]
fn the_older_options_for_deletes_count_only_for_the_releases_that_have_them() {
    for (deletes, drops_tombstones, want) in [
        (Value::Null, Value::Null, "drop"),
        (Value::Null, json!(false), "tombstone"),
        (json!("drop"), Value::Null, "drop"),
        (json!("none"), json!(true), "delete-to-tombstone"),
        (json!("rewrite"), Value::Null, "rewrite"),
        (json!("rewrite"), json!("false"), "rewrite-with-tombstone"),
    ] {
        let more = json!({
            "transforms": "u",
            "transforms.u.type": UNWRAP,
            "transforms.u.delete.handling.mode": deletes,
            "transforms.u.drop.tombstones": drops_tombstones,
        });
        let under = |flags: &[&str]| file(import(more.clone(), flags))["flatten"]["deletes"].take();
        assert_eq!(under(&["--debezium", "3.1.3.Final"]), want);
        assert_eq!(under(&["--debezium", "3.2"]), "tombstone");
        if deletes.is_null() {
            assert_eq!(under(&[]), "tombstone");
        } else {
            let name = "transforms.u.delete.handling.mode";
            for flags in [&[][..], &["--accept", name]] {
                let fix = "fix: name the connector's release, as in --debezium";
                import(more.clone(), flags).exits(2).says(&[name, fix]).hides("--accept");
            }
        }
    }
}

#[test]
fn the_release_settles_tinyint_and_old_names() {
    let more = json!({"table.whitelist": "shop.a", "database.server.name": "old"});
    let under = |release| file(import(more.clone(), &["--debezium", release]).hides("TINYINT"));
    let (first, late, latest) = (under("1.9"), under("3.6"), under("3.10"));
    assert_eq!([&first["kafka"]["topic_prefix"], &late["kafka"]["topic_prefix"]], ["old", "shop"]);
    assert!(first["capture"]["tables"].is_array() && late["capture"].is_null());
    assert!(late["records"]["tinyint"].is_null() && latest["records"]["tinyint"] == "int8");
    let pinned = import(json!({"connector.plugin.version": "3.7.1.Final"}), &[]);
    assert_eq!(file(pinned)["records"]["tinyint"], "int8");
    import(json!({}), &[]).warns_of("TINYINT");
    import(json!({}), &["--debezium", "3"]).exits(2).says(&["source.version"]);
}

#[test]
fn a_configuration_past_a_limit_is_refused_with_that_limit() {
    let tables = |count| Vec::from_iter((0..count).map(|n| format!("shop.t{n}"))).join(",");
    let many = Value::from_iter((0..3000).map(|n| (format!("driver.p{n}"), "x")));
    for (more, why) in [
        (json!({"table.include.list": tables(100_002)}), "100000 members"),
        (many, "the limit is 2000"),
        (json!({"transforms": "a,".repeat(3000)}), "2000 members"),
        (json!({"message.key.columns": "t".repeat(9000) + ":" + &"c,".repeat(9000)}), "the limit"),
        (json!({"table.include.list": "${env:PATH}".repeat(99)}), "20 references"),
    ] {
        import(more, &[]).exits(2).says(&[why]);
    }
    let imported = file(import(json!({"table.include.list": tables(20_000)}), &[]));
    assert_eq!(imported["capture"]["tables"][19_999], "/shop.t19999/");
}

#[test]
fn transforms_keep_their_order_and_new_topics_their_settings() {
    let imported = file(import(
        json!({
            "transforms": "u, shards ,rename",
            "transforms.rename.type": "RegexRouter",
            "transforms.rename.regex": "(.*)",
            "transforms.rename.replacement": "cdc.$1",
            "transforms.shards.type": "io.debezium.transforms.ByLogicalTableRouter",
            "transforms.shards.topic.regex": r"(.*)_\d+",
            "transforms.shards.topic.replacement": "$1",
            "transforms.shards.key.field.name": "shard",
            "transforms.shards.schema.name.adjustment.mode": "avro",
            "skipped.operations": "r,t",
            "transforms.u.type": UNWRAP,
            "transforms.u.add.fields": "op, source.ts_ms:at",
            "transforms.u.add.fields.prefix": "",
            "topic.creation.default.partitions": 12,
            "topic.creation.default.replication.factor": "3",
            "topic.creation.default.cleanup.policy": "compact",
        }),
        &[],
    ));
    let rules = json!([
        {"regex": r"(.*)_\d+", "replacement": "$1", "key_field": "shard", "names": "avro"},
        {"regex": "(.*)", "replacement": "cdc.$1", "kind": "topic"},
    ]);
    assert_eq!(imported["routing"]["rules"], rules);
    let flatten = json!({
        "enabled": true, "deletes": "tombstone", "before_routing": true,
        "fields": ["op", "source.ts_ms:at"], "field_prefix": "",
    });
    assert_eq!(imported["flatten"], flatten);
    assert_eq!(imported["records"]["skip_operations"], json!(["truncate"]));
    let kafka = &imported["kafka"];
    assert_eq!(json!([kafka["partitions"], kafka["replication"]]), json!([12, 3]));
    assert_eq!(kafka["topic_config"], json!({"cleanup.policy": "compact"}));
}

#[test]
fn the_worker_provides_what_the_connector_does_not() {
    let worker = "group.id=connect
        listeners=http://127.0.0.1:1
        security.protocol=SSL
        producer.security.protocol=SASL_SSL
        producer.sasl.jaas.config=a.PlainLoginModule required username='${env:U}' password='${env:P}';
        key.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter.schemas.enable=true";
    let config = connector(json!({
        "key.converter.schemas.enable": false,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": false,
    }));
    let with = |worker| {
        import_files(config.to_string().as_bytes(), &[("worker", worker)], &["--worker", "worker"])
    };
    with("").exits(2).says(&["worker: it has no properties"]);
    let imported = with(worker);
    let imported = file(imported.says(&["group.id", "the worker's key.converter overrides it"]));
    assert_eq!(imported["records"]["format"], "json");
    assert_eq!(imported["records"]["key_format"], "json-schemas");
    let login = json!({"security.protocol": "SASL_SSL", "sasl.username": "{{ env.U }}", "sasl.password": "{{ env.P }}"});
    assert_eq!(imported["kafka"]["properties"], login);
}
