//! Connect's converters: the formats of keys and values, and `[registry]`.

use super::Translation;
use super::draft::DraftValue;
use super::release::{NARROW_TINYINT, SAY_WHICH};
use super::text::Text;

const AVRO: &str = "avro";
pub(super) const NAME_MODES: [(&str, &str); 3] =
    [("none", "none"), (AVRO, AVRO), ("avro_unicode", "avro-unicode")];
const SUBJECTS: [(&str, &str); 3] = [
    ("io.confluent.kafka.serializers.subject.TopicNameStrategy", "topic"),
    ("io.confluent.kafka.serializers.subject.RecordNameStrategy", "record"),
    ("io.confluent.kafka.serializers.subject.TopicRecordNameStrategy", "topic-record"),
];

const CLOUD_EVENTS: &str = "cloudevents";
const PROTOBUF: &str = "protobuf";
const JSON_SCHEMA: &str = "json-schema-registry";
const CONVERTERS: [(&str, &str); 18] = [
    ("org.apache.kafka.connect.json.JsonConverter", "json"),
    ("io.confluent.connect.avro.AvroConverter", AVRO),
    ("io.apicurio.registry.utils.converter.AvroConverter", AVRO),
    ("io.confluent.connect.protobuf.ProtobufConverter", PROTOBUF),
    ("io.confluent.connect.json.JsonSchemaConverter", JSON_SCHEMA),
    ("org.apache.kafka.connect.storage.StringConverter", "string"),
    ("org.apache.kafka.connect.converters.ByteArrayConverter", "bytes"),
    ("io.debezium.converters.BinaryDataConverter", "bytes"),
    ("io.debezium.converters.ByteArrayConverter", "bytes"),
    ("io.debezium.converters.ByteBufferConverter", "bytes"),
    ("io.debezium.converters.CloudEventsConverter", CLOUD_EVENTS),
    // Debezium Server's words.
    (CLOUD_EVENTS, CLOUD_EVENTS),
    ("json", "json"),
    ("jsonbytearray", "json"),
    (AVRO, AVRO),
    (PROTOBUF, PROTOBUF),
    ("simplestring", "string"),
    ("binary", "bytes"),
];

pub(super) fn translate(state: &mut Translation) {
    let formats = ["value", "key"].map(|side| (side, format_of(state, side)));
    let [(_, value), (_, key)] = formats;
    let sides_in = |wanted: &[&str]| {
        Vec::from_iter(formats.iter().filter(|it| wanted.contains(&it.1)).map(|it| it.0))
    };
    let with_registry = sides_in(&[AVRO, PROTOBUF, JSON_SCHEMA]);
    let has_schemas = !with_registry.is_empty() || !sides_in(&["json-schemas"]).is_empty();
    state.draft.set("records.format", value);
    if state.release.is_some_and(|release| release >= NARROW_TINYINT) {
        state.draft.set("records.tinyint", "int8");
    } else if has_schemas && state.release.is_none() && !state.is_release_1 {
        state.doubts.add(
            "schemas give a signed TINYINT as int16, as up to Debezium 3.6. From 3.7 on they \
             need [records] tinyint = \"int8\"",
            SAY_WHICH,
        );
    }
    state.draft.set_some("records.key_format", Some(key).filter(|&key| key != value));
    name_modes(state, !sides_in(&[AVRO]).is_empty());
    decimal_formats(state, &sides_in(&["json", "json-schemas", JSON_SCHEMA]));
    protobuf_nulls(state, &sides_in(&[PROTOBUF]));
    let is_apicurio =
        |side: &&str| state.connector.has(&option(state, side, "apicurio.registry.url"));
    let (apicurio, confluent): (Vec<_>, Vec<_>) =
        with_registry.iter().copied().partition(is_apicurio);
    if confluent.is_empty() && !apicurio.is_empty() {
        super::apicurio::translate(state, &apicurio);
    } else if !confluent.is_empty() {
        for side in apicurio {
            let why = "keys and values would have the same registry and the same kind of id";
            state.connector.refuse(&format!("{side}.converter"), why);
        }
        registry(state, &confluent);
        versions(state, &confluent);
    }
}

/// The property that sets `key` for one converter. Debezium Server can set it for both.
pub(super) fn option(state: &Translation, side: &str, key: &str) -> String {
    let own = format!("{side}.converter.{key}");
    if state.connector.has(&own) { own } else { format!("format.{key}") }
}

fn flag(state: &mut Translation, side: &str, key: &str) -> Option<bool> {
    state.connector.flag(&option(state, side, key))
}

fn format_of(state: &mut Translation, side: &str) -> &'static str {
    let name = format!("{side}.converter");
    let class = state.connector.class(&name, &CONVERTERS);
    let needs_one_field = class == Some("bytes") || class == Some("string") && side == "value";
    if class == Some(CLOUD_EVENTS) && side == "value" {
        state.draft.set("records.envelope", CLOUD_EVENTS);
        let has_schemas = flag(state, side, "json.schemas.enable") != Some(false);
        return if has_schemas { "json-schemas" } else { "json" };
    } else if class == Some(CLOUD_EVENTS) {
        state.connector.refuse(&name, "it would make every key null");
    } else if needs_one_field && !makes_one_field(state, side) {
        let why = format!("it needs {side}s of one field, and no transform makes them that");
        state.connector.refuse(&name, why);
    } else if let Some(format) = class.filter(|&format| format != "json") {
        return format;
    }
    let has_schemas = state.connector.flag(&option(state, side, "schemas.enable"));
    if class.is_none() && state.connector.has(&name) {
        let why = format!("it goes with {}", state.connector.written_name(&name));
        state.connector.pass_over(&format!("{name}."), &why);
    } else if class.is_none() && !state.is_of_server {
        let with = if has_schemas == Some(false) { "without" } else { "with" };
        state.doubts.add(
            format!("{name} is not set, so Connect's worker decides: taking JSON {with} schemas"),
            "if the worker has another converter, add --worker and its properties file",
        );
    }
    if has_schemas == Some(false) { "json" } else { "json-schemas" }
}

fn makes_one_field(state: &Translation, side: &str) -> bool {
    let extraction = if side == "key" { "ExtractField$Key" } else { "ExtractField$Value" };
    state.connector.below("transforms.").iter().any(|rest| {
        let class = state.connector.get(&format!("transforms.{rest}")).map(|it| it.value.trim());
        class.is_some_and(|it| it.ends_with("EventRouter") || it.ends_with(extraction))
    })
}

fn decimal_formats(state: &mut Translation, sides: &[&str]) {
    let [value, key] = ["value", "key"].map(|side| {
        let is_event = side == "value" && state.draft.has("records", "envelope");
        let name =
            option(state, side, if is_event { "json.decimal.format" } else { "decimal.format" });
        let read = || state.connector.one_of(&name, &["base64", "numeric"]).unwrap_or("base64");
        sides.contains(&side).then(read)
    });
    let value = value.unwrap_or("base64");
    state.draft.set_some("records.decimal_format", Some(value).filter(|&it| it != "base64"));
    state.draft.set_some("records.key_decimal_format", key.filter(|&key| key != value));
}

/// Keys have no nulls, so the values' converter decides if there is one.
fn protobuf_nulls(state: &mut Translation, sides: &[&str]) {
    let Some(side) = sides.first() else { return };
    let [wrapper, optional] = ["wrapper.for.nullables", "optional.for.nullables"]
        .map(|key| flag(state, side, key) == Some(true));
    if wrapper {
        state.draft.set("records.protobuf_nulls", "wrapper");
    } else if !optional {
        let remark = "as the converter had it. \"optional\" tells NULL from zero";
        state.draft.set("records.protobuf_nulls", DraftValue::from("zero").remarked(remark));
    }
}

/// Confluent's converters look at the latest version only if they may not register.
fn versions(state: &mut Translation, sides: &[&str]) {
    let mut chosen = Vec::new();
    for side in sides {
        let [registers, takes_latest] =
            ["auto.register.schemas", "use.latest.version"].map(|key| flag(state, side, key));
        chosen.push(match (registers, takes_latest) {
            (Some(false), Some(true)) => "latest",
            (Some(false), _) => "existing",
            _ => "register",
        });
    }
    state.draft.set_some("registry.versions", Some(chosen[0]).filter(|&it| it != "register"));
    state
        .draft
        .set_some("registry.key_versions", chosen.get(1).copied().filter(|&it| it != chosen[0]));
}

/// Debezium 1 made schemas' names fit for Avro unasked, and fields' too if the converter was.
fn name_modes(state: &mut Translation, has_avro: bool) {
    let schemas = schema_names(state, "");
    let Translation { connector, draft, is_release_1, .. } = state;
    let fields = connector.word("field.name.adjustment.mode", &NAME_MODES).unwrap_or_else(|| {
        let is_asked = connector.flag("sanitize.field.names") == Some(true);
        if is_asked || *is_release_1 && has_avro { AVRO } else { "none" }
    });
    draft.set_some("records.names", Some(schemas).filter(|&mode| mode != "none"));
    draft.set_some("records.field_names", Some(fields).filter(|&mode| mode != schemas));
}

/// The connector and each of its routers have a mode of their own, below `path`.
pub(super) fn schema_names(state: &mut Translation, path: &str) -> &'static str {
    let mode = state.connector.word(&format!("{path}schema.name.adjustment.mode"), &NAME_MODES);
    mode.unwrap_or(if state.is_release_1 { AVRO } else { "none" })
}

fn registry(state: &mut Translation, sides: &[&str]) {
    let mut user_info = None;
    if let Some((name, urls)) = shared_option(state, sides, "schema.registry.url") {
        let mut bare = Vec::new();
        for url in urls.split(',').map(str::trim) {
            let (scheme, rest) = url.split_once("://").unwrap_or_default();
            bare.push(rest.rsplit_once('@').map_or(url.to_owned(), |(login, address)| {
                user_info = Some((name.clone(), login.to_owned()));
                format!("{scheme}://{address}")
            }));
        }
        let url = state.connector.parse(&name, &bare.join(", "));
        if url.is_foreign() {
            state.connector.plain(&name);
        }
        state.draft.set("registry.url", &url);
    }
    for key in ["basic.auth.user.info", "schema.registry.basic.auth.user.info"] {
        user_info = shared_option(state, sides, key).or(user_info);
    }
    for key in ["basic.auth.credentials.source", "schema.registry.basic.auth.credentials.source"] {
        if let Some((name, source)) = shared_option(state, sides, key)
            && !["URL", "USER_INFO"].contains(&source.to_ascii_uppercase().as_str())
        {
            let why = "set [registry] user and password by hand";
            state.connector.unsupported(&name, why);
        }
    }
    user_info.into_iter().for_each(|(name, login)| registry_login(state, &name, &login));
    super::logins::registry(state, sides);
    subject_strategy(state, sides);
}

/// `login` is `user:password`, of which either half or the whole may be a reference.
pub(super) fn registry_login(state: &mut Translation, name: &str, login: &str) {
    let whole = state.connector.parse(name, login).only_references();
    let mut depth = 0;
    let colon = login.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ':' && depth == 0
    });
    let (user, password) = colon.map_or((login, login), |at| (&login[..at], &login[at + 1..]));
    for (key, half, end) in [("user", user, "first"), ("password", password, "last")] {
        let setting = format!("registry.{key}");
        if let Some(whole) = &whole {
            let filter = format!("split(':', 1) | {end}");
            state.draft.set(&setting, DraftValue::template(whole.filtered(&filter)));
        } else {
            let secret =
                if half.is_empty() { Text::literal("") } else { state.connector.parse(name, half) };
            let origin = format!("the {key} in {}", state.connector.written_name(name));
            let variable = format!("REGISTRY_{}", key.to_ascii_uppercase());
            state.draft.set_secret(&setting, &secret, &variable, &origin);
        }
    }
}

fn subject_strategy(state: &mut Translation, sides: &[&str]) {
    let mut chosen = Vec::new();
    for side in sides {
        let name = option(state, side, &format!("{side}.subject.name.strategy"));
        chosen.push((state.connector.class(&name, &SUBJECTS).unwrap_or("topic"), name));
    }
    let subjects = chosen[0].0;
    if chosen.iter().any(|(other, _)| *other != subjects) {
        let why = format!("keys and values share one strategy, which would be `{subjects}`");
        chosen.iter().for_each(|(_, name)| state.connector.refuse(name, &why));
    }
    state.draft.set_some("registry.subjects", Some(subjects).filter(|&it| it != "topic"));
}

/// The name and value of an option that keys and values must agree on.
pub(super) fn shared_option(
    state: &mut Translation,
    sides: &[&str],
    key: &str,
) -> Option<(String, String)> {
    let mut first: Option<(String, String)> = None;
    for side in sides {
        let name = option(state, side, key);
        let Some(value) = state.connector.written(&name) else { continue };
        match &first {
            Some((other, known)) if known != value.trim() => {
                let why =
                    format!("{} would hold for keys too", state.connector.written_name(other));
                state.connector.refuse(&name, why);
            }
            Some(_) => {}
            None => first = Some((name, value.trim().to_owned())),
        }
    }
    first
}
