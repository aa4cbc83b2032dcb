//! Prints a `.proto` file, and reads the part of that language which converters use.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

use super::message::{Field, File, Kind, Label, Message, Scalar, WRAPPERS};

const GREATEST_NUMBER: u32 = (1 << 29) - 1;
const DEEPEST: usize = 64;
/// Each with its name and its file.
const IMPORTED: [(Kind, &str, &str); 4] = [
    (Kind::Decimal, "confluent.type.Decimal", "confluent/type/decimal.proto"),
    (Kind::Date, "google.type.Date", "google/type/date.proto"),
    (Kind::Time, "google.type.TimeOfDay", "google/type/timeofday.proto"),
    (Kind::Timestamp, "google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
];

pub(super) fn print(file: &File) -> String {
    let (mut imports, mut messages) = (BTreeSet::new(), String::new());
    file.messages.iter().for_each(|it| print_message(it, "", &mut imports, &mut messages));
    let mut text = "syntax = \"proto3\";\n".to_owned();
    if !file.package.is_empty() {
        _ = writeln!(text, "package {};", file.package);
    }
    text.extend((!imports.is_empty()).then_some('\n'));
    imports.iter().for_each(|import| _ = writeln!(text, "import \"{import}\";"));
    text + &messages
}

fn print_message(message: &Message, indent: &str, imports: &mut BTreeSet<&str>, out: &mut String) {
    _ = writeln!(out, "\n{indent}message {} {{", message.name);
    for &[from, to] in &message.reserved_numbers {
        let to = if from == to { String::new() } else { format!(" to {to}") };
        _ = writeln!(out, "{indent}  reserved {from}{to};");
    }
    for name in &message.reserved_names {
        _ = writeln!(out, "{indent}  reserved \"{name}\";");
    }
    for Field { name, number, label, kind, params } in &message.fields {
        let label = match label {
            Label::None => "",
            Label::Optional => "optional ",
            Label::Repeated => "repeated ",
        };
        let (kind, import) = spelled(kind);
        imports.extend(import);
        // With a dot, no package that is named after a database can stand in its way.
        let root = if import.is_some() { "." } else { "" };
        _ = write!(out, "{indent}  {label}{root}{kind} {name} = {number}");
        if !params.is_empty() {
            imports.insert("confluent/meta.proto");
            let params =
                params.iter().map(|(key, it)| format!("{{ key: {key:?}, value: {it:?} }}"));
            let params = Vec::from_iter(params).join(", ");
            _ = write!(out, " [(confluent.field_meta) = {{ params: [{params}] }}]");
        }
        out.push_str(";\n");
    }
    let deeper = format!("{indent}  ");
    message.nested.iter().for_each(|nested| print_message(nested, &deeper, imports, out));
    _ = writeln!(out, "{indent}}}");
}

/// Its name, and the file to import for it.
fn spelled(kind: &Kind) -> (String, Option<&'static str>) {
    match kind {
        Kind::Scalar(scalar) => (format!("{scalar:?}").to_lowercase(), None),
        Kind::Wrapper(scalar) => {
            (format!("{WRAPPERS}.{}", scalar.wrapper()), Some("google/protobuf/wrappers.proto"))
        }
        Kind::Message(name) => (name.clone(), None),
        _ => (IMPORTED.iter().find(|it| it.0 == *kind))
            .map_or_else(Default::default, |&(_, name, file)| (name.into(), Some(file))),
    }
}

fn kind_named(name: &str) -> Kind {
    let scalars = Scalar::ALL.into_iter().flat_map(|it| [Kind::Scalar(it), Kind::Wrapper(it)]);
    let mut known = scalars.chain(IMPORTED.map(|(kind, ..)| kind));
    let own = || Kind::Message(name.rsplit('.').next().unwrap_or(name).into());
    known.find(|kind| spelled(kind).0 == name.trim_start_matches('.')).unwrap_or_else(own)
}

/// `None` for what is not `proto3`, or has enums, maps, `oneof` or services.
pub(super) fn parse(text: &str) -> Option<File> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"//[^\n]*|(?s:/\*.*?\*/)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.]+|\S"#;
        Regex::new(pattern).expect("it is a regular expression")
    });
    let all = TOKEN.find_iter(text).map(|token| token.as_str());
    let all = Vec::from_iter(all.filter(|it| !it.starts_with("//") && !it.starts_with("/*")));
    let (mut tokens, mut file) = (all.strip_prefix(&["syntax", "="])?, File::default());
    (statement(&mut tokens)?.first().map(|it| unquoted(it)) == Some("proto3")).then_some(())?;
    while let Some(&word) = tokens.first() {
        match word {
            "message" => file.messages.push(parse_message(&mut tokens, 0)?),
            "package" => file.package = statement(&mut tokens)?.get(1)?.to_string(),
            "import" | "option" | ";" => _ = statement(&mut tokens)?,
            _ => return None,
        }
    }
    Some(file)
}

fn parse_message<'a>(tokens: &mut &'a [&'a str], depth: usize) -> Option<Message> {
    let ["message", name, "{"] = tokens.split_off(..3).filter(|_| depth < DEEPEST)? else {
        return None;
    };
    let mut message = Message { name: name.to_string(), ..Message::default() };
    loop {
        match *tokens.first()? {
            "}" => return tokens.split_off_first().map(|_| message),
            "message" => message.nested.push(parse_message(tokens, depth + 1)?),
            "option" | ";" => _ = statement(tokens)?,
            "reserved" => {
                for item in statement(tokens)?[1..].split(|&token| token == ",") {
                    match *item {
                        [name] if name != unquoted(name) => {
                            message.reserved_names.push(unquoted(name).into())
                        }
                        [only] => message.reserved_numbers.push([number(only)?; 2]),
                        [from, "to", to] => {
                            message.reserved_numbers.push([number(from)?, number(to)?])
                        }
                        _ => return None,
                    }
                }
            }
            _ => message.fields.push(parse_field(statement(tokens)?)?),
        }
    }
}

fn parse_field(tokens: &[&str]) -> Option<Field> {
    let (label, tokens) = match tokens {
        ["optional", rest @ ..] => (Label::Optional, rest),
        ["repeated", rest @ ..] => (Label::Repeated, rest),
        all => (Label::None, all),
    };
    let [kind, name, "=", digits, options @ ..] = tokens else { return None };
    let texts = |member: &'static str| {
        let pairs = options.windows(3).filter(move |it| it[..2] == [member, ":"]);
        pairs.map(|it| unquoted(it[2]).to_owned())
    };
    let mut params = Vec::from_iter(texts("key").zip(texts("value")));
    params.sort();
    Some(Field {
        name: name.to_string(),
        number: number(digits)?,
        label,
        kind: kind_named(kind),
        params,
    })
}

/// The tokens up to the next semicolon, which is passed over.
fn statement<'a>(tokens: &mut &'a [&'a str]) -> Option<&'a [&'a str]> {
    let end = tokens.iter().position(|&token| token == ";")?;
    Some(&tokens.split_off(..=end)?[..end])
}

fn number(token: &str) -> Option<u32> {
    let number = if token == "max" { GREATEST_NUMBER } else { token.parse().ok()? };
    (1..=GREATEST_NUMBER).contains(&number).then_some(number)
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['"', '\''])
}
