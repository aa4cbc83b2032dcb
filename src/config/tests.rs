use std::fs;
use std::time::Duration;

use super::*;
use crate::model::{Cause, TableName};

const IDENTITY: &str = "[pipeline]\nnamespace = 'shop'\nflow = 'orders'\ntask = 'capture'\n";
const MYSQL: &str = "[mysql]\nhost = 'db'\nuser = 'cdc'\n";

fn load_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<Pipeline>, Fault> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    fs::write(&path, bytes).unwrap();
    load_file(&path)
}

/// A valid file whose line 8, in [mysql], starts `rest`.
fn with(rest: &str) -> Pipeline {
    load_bytes(format!("{IDENTITY}{MYSQL}{rest}")).unwrap().remove(0)
}

fn refusal_of(bytes: impl AsRef<[u8]>) -> String {
    let fault = load_bytes(bytes).unwrap_err();
    assert_eq!(fault.cause, Cause::Invalid);
    fault.to_string()
}

fn refusal(rest: &str) -> String {
    refusal_of(format!("{IDENTITY}{MYSQL}{rest}"))
}

#[test]
fn a_minimal_file_gets_the_defaults() {
    let Pipeline { mysql, capture, snapshot, kafka, retry, .. } = with("");
    assert_eq!(mysql.hosts, [Address { host: "db".into(), port: 3306 }]);
    assert_eq!((mysql.server_id, mysql.server_id_source), (5661, ServerIdSource::Derived));
    assert_eq!((mysql.ssl_mode, mysql.timeout), (SslMode::Preferred, Duration::from_secs(10)));
    assert_eq!(mysql.password.reveal().unwrap(), "");
    assert!(capture.filter.matches(&TableName::new("any", "table"), false));
    assert_eq!((snapshot.mode, snapshot.chunk_rows), (SnapshotMode::Initial, 8192));
    assert_eq!((kafka.partitions, kafka.replication, kafka.buffer), (6, None, 12 << 20));
    assert_eq!((kafka.delivery, kafka.compression), (Delivery::ExactlyOnce, Compression::Lz4));
    assert_eq!(kafka.dead_letter_topic, "shop-orders-capture.dead-letters");
    assert_eq!(kafka.require_brokers().unwrap_err().cause, Cause::Invalid);
    assert_eq!((retry.give_up_after, retry.max_backoff), (None, Duration::from_secs(10)));
}

#[test]
fn values_are_read_as_people_write_them() {
    let pipeline = with(
        "port = ' 3307'\nssl_mode = 'VERIFY_CA'\nserver_id = 5_555\ntimeout = '2M'\npassword = 1_0\n\
         [capture]\ntables = 'shop.*, `a,b`.c,'\n[snapshot]\nmode = 'Never'\n\
         [kafka]\nbrokers = ['a:1, b', '[::1]:2']\ndelivery = 'At least once'\nbuffer = '1.5 mib'\n\
         [kafka.topic_config]\nretention.ms = -1\n'cleanup.policy' = 'compact'",
    );
    assert_eq!(pipeline.mysql.hosts[0].to_string(), "db:3307");
    assert_eq!(pipeline.mysql.ssl_mode, SslMode::VerifyCa);
    assert_eq!(pipeline.mysql.server_id, 5555);
    assert_eq!(pipeline.mysql.timeout, Duration::from_secs(120));
    assert_eq!(pipeline.mysql.password.reveal().unwrap(), "1_0");
    assert_eq!(pipeline.capture.filter.patterns(), ["shop.*", "`a,b`.c"]);
    assert_eq!(pipeline.snapshot.mode, SnapshotMode::Never);
    assert_eq!(pipeline.kafka.require_brokers().unwrap(), "a:1,b:9092,[::1]:2");
    assert_eq!((pipeline.kafka.delivery, pipeline.kafka.buffer), (Delivery::AtLeastOnce, 3 << 19));
    assert_eq!(pipeline.kafka.topic_config["retention.ms"], "-1");
    assert_eq!(pipeline.kafka.topic_config["cleanup.policy"], "compact");
}

#[test]
fn files_are_read_as_editors_save_them() {
    let text = format!("{IDENTITY}{MYSQL}password = 'é'\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(load_bytes(bytes).unwrap()[0].mysql.password.reveal().unwrap(), "é");
    }
}

#[test]
fn a_file_in_another_encoding_is_refused_with_how_to_save_it() {
    let unmarked_utf16 = Vec::from_iter("[pipeline]".encode_utf16().flat_map(u16::to_le_bytes));
    for (bytes, wanted) in [
        (&b"[pipeline]\n# caf\xe9"[..], "line 2 is not in the encoding UTF-8"),
        (&unmarked_utf16, "line 1 is not in the encoding UTF-8"),
        (b"\xff\xfe#\0\n\0a", "line 2 is not in the encoding UTF-16LE"),
    ] {
        let message = refusal_of(bytes);
        assert!(message.contains(wanted) && message.contains("save the file in"), "{message}");
        let secret = tempfile::NamedTempFile::new().unwrap();
        fs::write(&secret, bytes).unwrap();
        let message =
            refusal(&format!("password = \"{{{{ file('{}') }}}}\"", secret.path().display()));
        assert!(message.contains(wanted) && message.contains("saved as UTF-8"), "{message}");
    }
}

#[test]
fn a_mistake_is_shown_with_its_line_and_remedy() {
    for (rest, wanted) in [
        ("prot = 3306", &["p.toml:8", "prot = 3306", "did you mean `port`?"][..]),
        ("Server-ID = 1", &["did you mean `server_id`?"]),
        ("brokers = 'a'", &["`brokers` under [kafka]"]),
        ("zzz = 1", &["The keys of [mysql] are host, port"]),
        ("[kafak]", &["unknown section [kafak]", "did you mean [kafka]?"]),
        ("[[kafka]]", &["write one line `[kafka]`"]),
        ("port = 70000", &["port = 70000", "from 1 to 65535"]),
        ("port = [1]", &["cannot be a TOML array"]),
        ("server_id = 0", &["from 1 to 4294967295"]),
        ("server_id = '{{ 4294967295 + 1 }}'", &["\"4294967296\"", "from 1 to 4294967295"]),
        ("server_id = '{{ env.BINWAKE_UNSET }}'", &["BINWAKE_UNSET, which is not set"]),
        ("password = '{{ env.BINWAKE_UNSET | trim }}'", &["BINWAKE_UNSET, which is not set"]),
        ("password = \"{{ file('absent') }}\"", &["absent: No such file"]),
        ("port = '{{ prot }}'", &["undefined name"]),
        ("timeout = 10", &["with its unit"]),
        ("ssl_mode = 'on'", &["disabled, preferred, required, verify-ca, verify-identity"]),
        ("ssl_mode = “required”", &["p.toml:8", "curly quotes"]),
        ("ssl_mode = required", &["ssl_mode = required", "in quotes"]),
        ("ssl_cert = 'a.pem'", &["without ssl_key"]),
        ("user = 'again'", &["only once"]),
        ("[records]\ntombstones = 'no'", &["true or false"]),
        ("[records]\nformat = 'avro'", &["registry.url is missing"]),
        ("[records]\nskip_operations = 'read'", &["create, update, delete and truncate"]),
        ("[columns]\ninclude = []", &["columns.include is empty"]),
        ("[columns]\nexclude = 'people.pin'", &["database.table.column"]),
        ("[columns]\nexclude = '/a(b/'", &["valid regular expression"]),
        ("[columns]\nmask = 'a.b.c'", &["each rule as a table"]),
        ("[[columns.mask]]\ncolumns = 'a.b.c'", &["p.toml:8", "columns.mask.length is missing"]),
        ("[[columns.mask]]\ncolums = 'a.b.c'", &["p.toml:9", "did you mean `columns`?"]),
        ("[[columns.hash]]\ncolumns = 'a.b.c'", &["columns.hash.salt is missing"]),
        ("[[routing.rules]]\nregex = '(a)'\nreplacement = '$2'", &["p.toml:10", "group"]),
        ("[flatten]\nfields = 'op'", &["enabled = true"]),
        ("[flatten]\nenabled = true\nfields = 'source.lsn'", &["source.lsn", "server_id"]),
        ("[capture]\ntables = []", &["capture.tables is empty"]),
        ("[capture]\ntables = ['orders']", &["\"orders\"", "database.table"]),
        ("[kafka]\nbuffer = '1kB'", &["from 1MiB"]),
        ("[kafka]\nbrokers = 'a:1 b:2'", &["commas"]),
        ("[kafka]\ntopic_prefix = 'a b'", &["ASCII letters"]),
        ("[kafka.properties]\nacks = 1", &["p.toml:9", "`acks` is refused"]),
        ("[kafka.properties]\ntopic.request.required.acks = 0", &["is refused"]),
        ("[kafka.properties]\nenable.idempotence = false", &["is refused"]),
        ("[kafka.properties]\nsasl.mechanisms = 'NTLM'", &["is refused", "SCRAM-SHA-512"]),
        ("[kafka.properties]\nsasl.oauthbearer.assertion.file = 'a'", &["is refused", "file:///"]),
        ("[kafka.properties]\nsasl.aws.regoin = 'a'", &["did you mean `sasl.aws.region`?"]),
        ("[kafka.properties]\nssl.providers = 'legacy'", &["is refused", "OPENSSL_CONF"]),
        ("[kafka.properties]\nqueue.buffering.max.ms = 300000", &["is refused", "at most 60000"]),
        ("[kafka.properties]\nlinger.sm = 5", &["did you mean `linger.ms`?"]),
        ("[kafka.properties]\nlinger.ms = 5\n'linger.ms' = 6", &["set twice"]),
        ("[kafka.properties]\nsecurity.protocol = 'tls'", &["security.protocol", "tls"]),
    ] {
        let message = refusal(rest);
        assert!(wanted.iter().all(|part| message.contains(part)), "{rest}\n{message}");
    }
    assert!(refusal_of(IDENTITY).contains("mysql.host is missing"));
    assert!(refusal_of(IDENTITY.replace("orders", "a|b")).contains("p.toml:3"));
}

#[test]
fn no_mistake_shows_a_secret() {
    for rest in [
        "password = hunter2",
        "password = \"hunter2",
        "password: hunter2",
        "password = 'a\nhunter2='",
        "password = \"\"\"\nhunter2\\q\n\"\"\"",
        "password = ['hunter2']",
        "password = '{{ hunter2 }}'",
        "password = 'a{{ hunter2'",
        "password = '{{ 1 | hunter2 }}'",
        "password = 'x'\npassword = 'hunter2'",
        "pasword = 'hunter2'",
        "pw = 'hunter2'",
        "auth = { pw = 'hunter2' }",
        "port = 0 # hunter2",
        "[columns]\nhash = { salt = 'hunter2' }",
        "[columns]\nhash = [{ columns = 'a.b.c', slat = 'hunter2' }]",
        "[columns]\nhash = [{ salt = 'hunter2 }]",
        "[[columns.hash]]\nsalt = hunter2",
        "[registry]\nurl = 'https://me:hunter2@registry'",
        "port = x # hunter2",
        "port = 1 pw = 'hunter2'",
        "ssl_key = '-----BEGIN PRIVATE KEY-----hunter2'",
        "[kafka]\nbrokers = 'kafka://me:hunter2,x@broker:1'",
        "[kafka]\nproperties = { acks = 0, 'sasl.password' = 'hunter2' }",
        "[kafka]\nproperties = 'hunter2'",
        "[kafka]\nsasl.password = 'hunter2'",
        "[kafka.properties]\nsasl.jaas.config = 'hunter2'",
        "[kafka.properties]\nsasl.pasword = 'hunter2'",
        "[kafka.properties]\nsasl.password = hunter2",
    ] {
        let message = refusal(rest);
        assert!(!message.contains("hunter2"), "{rest}\n{message}");
    }
    let pipeline = with("password = 'hunter2'\n[kafka.properties]\nsasl.password = 'hunter2'");
    assert!(!format!("{pipeline:?}").contains("hunter2"));
}

#[test]
fn a_password_is_taken_as_written() {
    for password in [" a b ", "a{#b#}c", "a{%b", "a${HOME}", "$ecret", "%a%", "<&>"] {
        let pipeline = with(&format!("password = '{password}'"));
        assert_eq!(pipeline.mysql.password.reveal().unwrap(), password);
    }
}

#[test]
fn a_secret_has_changed_only_if_its_meaning_has() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| {
        fs::write(folder.path().join(name), "same").unwrap();
        format!("file('{}')", folder.path().join(name).display())
    };
    let secret =
        |template: &str| with(&format!("password = \"{{{{ {template} }}}}\"")).mysql.password;
    assert_eq!(
        secret("'a' if flow == 'orders' else 'b'"),
        secret("'a' if flow == 'orders' else 'c'")
    );
    assert_ne!(secret("'a'"), secret("'b'"));
    assert_eq!(secret(&file("a")), secret(&format!("{} if flow else 'c'", file("a"))));
    assert_ne!(secret(&file("a")), secret(&file("b")));
    assert_ne!(secret(&file("a")), secret("'same'"));
}

#[test]
fn secret_files_are_read_at_each_use() {
    let folder = tempfile::tempdir().unwrap();
    let (path, secret) = (folder.path().join("p.toml"), folder.path().join("secret"));
    let value = "\"{{ file('secret') }}\"";
    let rest = format!("password = {value}\n[kafka.properties]\nsasl.password = {value}");
    fs::write(&path, format!("{IDENTITY}{MYSQL}{rest}")).unwrap();
    fs::write(&secret, "old\n").unwrap();
    let pipeline = load_file(&path).unwrap().remove(0);
    assert_eq!(pipeline.mysql.password.reveal().unwrap(), "old");

    fs::write(&secret, "{{ \"<new>\r\n").unwrap();
    assert_eq!(pipeline.mysql.password.reveal().unwrap(), "{{ \"<new>");
    assert_eq!(pipeline.kafka.properties.reveal().unwrap()[0].1, "{{ \"<new>");

    fs::remove_file(&secret).unwrap();
    assert_eq!(pipeline.mysql.password.reveal().unwrap_err().cause, Cause::Unavailable);
    assert_eq!(load_identities(&[path]).unwrap()[0].server_id, 5661);
}

#[test]
fn properties_that_mean_one_of_our_settings_set_it() {
    let properties = "[kafka.properties]\ncompression.codec = 'zstd'\ndelivery.timeout.ms = 9000\n\
                      transaction.timeout.ms = 5000\nqueue.buffering.max.kbytes = 2048";
    let kafka = with(properties).kafka;
    let settings = (kafka.compression, kafka.timeout.as_secs(), kafka.buffer);
    assert_eq!(settings, (super::Compression::Zstd, 5, 2 << 20));
    assert_eq!(kafka.properties.reveal().unwrap(), []);
}

/// The names that are reported, in order.
fn unused_in(faults: &[Fault]) -> String {
    let name = |fault: &Fault| {
        let (name, _) = fault.what.split_once(" is unused: ").unwrap();
        name.trim_start_matches("the Kafka property ").trim_matches('`').to_owned()
    };
    Vec::from_iter(faults.iter().map(name)).join(" ")
}

#[test]
fn a_key_without_effect_is_reported() {
    const AVRO: &str = "[records]\nkey_format = 'avro'\n[registry]\n";
    const RULE: &str = "[[routing.rules]]\nregex = 'a'\nreplacement = 'b'\n";
    const FLAT: &str = "[flatten]\nenabled = true\nfield_prefix = 'f'\nheader_prefix = 'h'\n\
                        before_routing = true\n";
    let secrets = "password = 'p'\nssl_ca = 'a'\nurl = ";
    for (rest, wanted) in [
        ("port = 1\nssl_cert = 'c'\nssl_key = 'k'\nssl_ca = \"{{ '' }}\"", ""),
        ("ssl_ca = 'a'", "mysql.ssl_ca"),
        ("ssl_ca = 'a'\nssl_mode = 'required'", ""),
        ("ssl_cert = 'c'\nssl_key = 'k'\nssl_mode = 'disabled'", "mysql.ssl_cert mysql.ssl_key"),
        ("[repair]\nkeep_rows = 'a.b'\naudit_every = '1h'", ""),
        ("[repair]\nenabled = false\nafter_alter = true\npurged_log = 'stop'", ""),
        (
            "[repair]\nenabled = false\nkeep_rows = 'a.b'\nafter_alter = false\n\
             purged_log = 'repair'\naudit_every = '1h'",
            "repair.keep_rows repair.after_alter repair.purged_log repair.audit_every",
        ),
        ("[records]\nboolean_columns = 'a.b.c'", "records.boolean_columns"),
        ("[records]\nboolean_columns = 'a.b.c'\nboolean = 'boolean'", ""),
        ("[records]\ntransaction_topic = 't'\nheartbeat = '1s'", "records.transaction_topic"),
        (
            "[records]\nheartbeat_topic = 't'\ntransaction_metadata = true",
            "records.heartbeat_topic",
        ),
        ("[registry]\nurl = 'http://r'\ntimeout = '10000ms'", "registry.url"),
        (&format!("{AVRO}{secrets}'http://r'"), "registry.password registry.ssl_ca"),
        (&format!("{AVRO}{secrets}'https://r'\nuser = 'u'"), ""),
        ("[columns]\npublish = 'a.b.c'", "columns.publish"),
        ("[columns]\npublish = 'a.b.c'\nexclude = 'a.b.d'", ""),
        ("[flatten]\nenabled = false\nfields = 'op'", "flatten.fields"),
        (FLAT, "flatten.field_prefix flatten.header_prefix flatten.before_routing"),
        (
            &format!("{FLAT}fields = 'op'\nheaders = 'op'\n{RULE}key_field = 'k'\nnames = 'avro'"),
            "",
        ),
        (&format!("{RULE}unique_keys = false\nkey_field = 'k'"), "routing.rules.key_field"),
        (&format!("{RULE}kind = 'topic'\nnames = 'avro'"), "routing.rules.names"),
    ] {
        assert_eq!(unused_in(&with(rest).unused), wanted, "{rest}");
    }
    let with_port = format!("{IDENTITY}{}port = 2", MYSQL.replace("'db'", "'db:1'"));
    assert_eq!(unused_in(&load_bytes(with_port).unwrap()[0].unused), "mysql.port");
}

#[test]
fn a_property_without_effect_is_reported() {
    let load = |keys: &str, properties: &str| {
        let line = |pair: &str| format!("'{}'\n", pair.replace('=', "' = '"));
        let lines = String::from_iter(properties.split_whitespace().map(line));
        with(&format!("[kafka]\n{keys}\n[kafka.properties]\n{lines}"))
    };
    for (properties, wanted) in [
        ("acks=all linger.ms=5 batch.size=9000 fetch.max.bytes=2000000", ""),
        ("message.send.max.retries=3 log_level=7", "retries log_level"),
        ("compression.level=3", "compression.level"),
        ("compression.level=3 compression.type=zstd", ""),
        ("ssl.ca.location=a sasl.username=u", "ssl.ca.location sasl.username"),
        ("ssl.ca.location=a sasl.username=u security.protocol=SASL_SSL", ""),
        ("security.protocol=sasl_plaintext sasl.oauthbearer.config=a", "sasl.oauthbearer.config"),
        ("security.protocol=ssl ssl.certificate.location=c", "ssl.certificate.location"),
        ("security.protocol=ssl ssl.certificate.location=c ssl.key.location=k", ""),
        ("security.protocol=ssl ssl.keystore.location=s ssl.key.password=p", ""),
        ("security.protocol=ssl ssl.keystore.location=s ssl.key.location=k", "ssl.key.location"),
        ("security.protocol=ssl ssl.truststore.password=p", "ssl.truststore.password"),
        ("transaction.timeout.ms=5000 message.timeout.ms=9000", "message.timeout.ms"),
        ("message.timeout.ms=0", "message.timeout.ms"),
    ] {
        assert_eq!(unused_in(&load("", properties).unused), wanted, "{properties}");
    }
    let both = load(
        "compression = 'gzip'\nbuffer = '2MiB'\ntimeout = '9s'",
        "compression.type=zstd queue.buffering.max.kbytes=4096 message.timeout.ms=5000",
    );
    assert_eq!(unused_in(&both.unused), "kafka.compression kafka.buffer kafka.timeout");

    let properties = load("", "retries=3 compression.level=3 log_level=7").kafka.properties;
    let of_relay = unused_properties(&properties, Sender::Relay, Compression::Lz4).unwrap();
    assert_eq!(unused_in(&of_relay), "log_level");
}

#[test]
fn properties_come_out_under_one_name_each() {
    let pipeline = with(
        "[kafka.properties]\nacks = 'ALL'\nqueue.buffering.max.ms = 20\n\
         'socket.keepalive.enable' = true\nsasl.username = ''",
    );
    let pairs = pipeline.kafka.properties.reveal().unwrap();
    let pairs: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(pairs, ["linger.ms=20", "socket.keepalive.enable=true"]);
}

#[test]
fn a_server_id_that_renders_to_nothing_is_derived() {
    let mysql = with("server_id = \"{{ env.BINWAKE_UNSET | default('') }}\"").mysql;
    assert_eq!((mysql.server_id, mysql.server_id_source), (5661, ServerIdSource::Derived));
    let mysql = with("server_id = \"{{ env.BINWAKE_UNSET | default(7) }}\"").mysql;
    assert_eq!((mysql.server_id, mysql.server_id_source), (7, ServerIdSource::Configured));
}

#[test]
fn for_each_fans_a_file_out() {
    for values in ["['eu', 14]", "'eu, 14'"] {
        let mysql = MYSQL.replace("'db'", "'{{ flow }}-{{ iteration }}'");
        let pipelines = load_bytes(format!("{IDENTITY}for_each = {values}\n{mysql}")).unwrap();
        let found: Vec<_> =
            pipelines.iter().map(|p| (p.mysql.hosts[0].host.as_str(), p.mysql.server_id)).collect();
        assert_eq!(found, [("orders-eu", 6207), ("orders-14", 6246)]);
    }
    for (keys, wanted) in [
        ("for_each = []", "is empty"),
        ("for_each = ['a', '']", "an empty value"),
        ("for_each = ['a', 'a']", "duplicate identity shop|orders|capture|a"),
        ("for_each = ['a']\niteration = 'b'", "both set"),
    ] {
        assert!(refusal_of(format!("{IDENTITY}{keys}\n{MYSQL}")).contains(wanted), "{keys}");
    }
}

#[test]
fn a_part_of_the_identity_may_use_another() {
    let text = format!(
        "{}iteration = '{{{{ namespace }}}}'\n{MYSQL}",
        IDENTITY.replace("shop", "{{ task }}")
    );
    assert_eq!(
        load_bytes(&text).unwrap()[0].identity.to_string(),
        "capture|orders|capture|capture"
    );
    assert!(refusal_of(text.replace("'capture'", "'{{ iteration }}'")).contains("circle"));
}

#[test]
fn a_folder_gives_its_visible_toml_files() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [folder.path().to_owned()];
    let write = |name: &str, iteration: &str| {
        let text = format!("{IDENTITY}iteration = '{iteration}'\n{MYSQL}");
        fs::write(folder.path().join(name), text).unwrap();
    };
    assert!(load(&paths).unwrap_err().what.contains("no *.toml"));
    for (name, iteration) in [("b.toml", "b"), ("a.toml", "a"), (".a.toml", "a"), ("a.toml~", "a")]
    {
        write(name, iteration);
    }
    let identities: Vec<_> = load(&paths).unwrap().iter().map(|p| p.identity.to_string()).collect();
    assert_eq!(identities, ["shop|orders|capture|a", "shop|orders|capture|b"]);
    write("c.toml", "a");
    let what = load(&paths).unwrap_err().what;
    assert!(what.contains("a.toml and") && what.contains("c.toml"), "{what}");
}

#[test]
fn the_bounds_on_templates_leave_arithmetic_lookups_and_loops() {
    for (template, want) in [
        ("{{ 5400 + '7'|int * 2 }}", "5414"),
        ("{{ env['BINWAKE_UNSET'] | default('s3', true) | replace('s', '') | int * 2 }}", "6"),
        ("{{ {'eu': 'a*', 'us': 'b'}['eu'] if 'eu' in ['eu', 'us'] }}", "a*"),
        (
            "{% for i in range(3) %}db_{{ '%02d' | format(i) }}.*,{% endfor %}",
            "db_00.*,db_01.*,db_02.*,",
        ),
        ("{% for i in range(1024) %}{{ i if i > 1022 }}{% endfor %}", "1023"),
        (
            "{% set a = ' x-y ' | trim %}{{ a | split('-') | join('.') }}{{ a | trim('xy') }}",
            "x.y-",
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{IDENTITY}{MYSQL}password = {template:?}")).unwrap();
        let pipeline = load_file(file.path()).unwrap().remove(0);
        assert_eq!(pipeline.mysql.password.reveal().unwrap(), want);
    }
}

#[test]
fn a_file_loses_only_the_line_ends_at_its_end_so_that_a_salt_keeps_its_hashes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, want) in
        [("salt\r\n\n", "salt"), ("salt \n \n", "salt \n "), ("salt\n\t", "salt\n\t")]
    {
        fs::write(&file, text).unwrap();
        assert_eq!(super::read_value(file.path(), None).unwrap(), want);
    }
}

#[test]
fn any_table_can_be_named_in_a_command() {
    for (table, argument) in [
        ("été_1", "shop.été_1"),
        ("a$b", "'shop.a$b'"),
        ("a.*", "'shop.`a.*`'"),
        ("it's", r"'shop.`it'\''s`'"),
        ("`a\n\nb", "'shop.```a`??b'"),
    ] {
        let name = crate::model::TableName::new("shop", table);
        assert_eq!(name.argument(), argument);
        assert!(TableFilter::of(&name.pattern()).unwrap().matches(&name, false), "{table}");
    }
}
