//! Holds a file's TOML against the declared settings: known keys, each in a shape that its kind
//! allows. Nothing is rendered yet, so this needs no variable and no secret.

use std::collections::{HashMap, HashSet};

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::kind::{ValueKind, letters};
use super::limits::{LONGEST_KEY, LONGEST_LIST, MOST_KEYS, MOST_MISTAKES};
use super::settings::{self, SETTINGS, Setting};
use super::source::{FileLine, HIDDEN, SourceFile, hints_at_secret, quoted};
use super::template::is_template;
use crate::model::Fault;

type TomlKey<'a> = Spanned<DeString<'a>>;
type TomlValue<'a> = Spanned<DeValue<'a>>;

/// What other tools call our keys, where spelling alone would not lead to them.
const OTHER_NAMES: [(&str, &str); 7] = [
    ("bootstrapservers", "kafka.brokers"),
    ("servers", "kafka.brokers"),
    ("pwd", "mysql.password"),
    ("database", "capture.tables"),
    ("include", "capture.tables"),
    ("tableincludelist", "capture.tables"),
    ("tableexcludelist", "capture.exclude_tables"),
];

pub(super) struct Document {
    pub source: SourceFile,
    pub entries: KeyEntries,
}

/// By the setting's name.
pub(super) type KeyEntries = HashMap<&'static str, KeyEntry>;

pub(super) struct KeyEntry {
    pub place: FileLine,
    pub is_array: bool,
    /// One for a plain value; one for each member of an array or a table.
    pub items: Vec<KeyItem>,
    /// Where each rule begins, and its keys.
    pub rules: Vec<(FileLine, KeyEntries)>,
}

#[derive(Clone)]
pub(super) struct KeyItem {
    /// In a table, the member's dotted name.
    pub name: String,
    /// Not yet rendered.
    pub text: String,
    pub place: FileLine,
}

impl Document {
    pub(super) fn parse(source: SourceFile) -> Result<Self, Fault> {
        let (document, mistakes) = Self::parse_despite_mistakes(source)?;
        mistakes.into_iter().next().map_or(Ok(document), Err)
    }

    /// Leaves out each section and key that is wrong, and says why.
    pub(super) fn parse_despite_mistakes(source: SourceFile) -> Result<(Self, Vec<Fault>), Fault> {
        let root = DeTable::parse(&source.text).map_err(|error| source.syntax_fault(&error))?;
        if root.get_ref().is_empty() {
            let fix = "give it at least the sections [pipeline] and [mysql]; `binwake init` writes a starter";
            return Err(Fault::invalid(format!("{} is empty", source.path.display()), fix));
        }
        check_size(&source, root.get_ref(), 0, &mut 0)?;
        let (mut entries, mut mistakes) = (HashMap::new(), Vec::new());
        for (name, section) in in_file_order(root.get_ref()) {
            if mistakes.len() >= MOST_MISTAKES {
                break;
            }
            let table = section_table(&source, name, section).map_err(|fault| mistakes.push(fault));
            for entry in
                table.into_iter().flat_map(|it| section_entries(&source, name.get_ref(), it))
            {
                entries.extend(entry.map_err(|fault| mistakes.push(fault)));
            }
        }
        drop(root);
        Ok((Self { source, entries }, mistakes))
    }
}

/// `around` is the length of the names that lead to this table, and `keys` counts through the file.
fn check_size(
    source: &SourceFile,
    table: &DeTable,
    around: usize,
    keys: &mut usize,
) -> Result<(), Fault> {
    for (key, value) in table.iter() {
        let length = around + key.get_ref().len();
        let members = value.get_ref().as_array().map_or(&[][..], |members| &members[..]);
        let tables = || members.iter().chain([value]).filter_map(|it| it.get_ref().as_table());
        *keys += tables().count().max(1);
        let refuse =
            |what: String, fix| Err(source.place(key.span().start, "...").fault(what, fix));
        if *keys > MOST_KEYS {
            let what = format!("the file has more than {MOST_KEYS} keys, which is the limit");
            return refuse(what, "give each rule a list of patterns, or split the file");
        }
        if length > LONGEST_KEY {
            let what = format!("this key is longer than {LONGEST_KEY} bytes, which is the limit");
            return refuse(
                what,
                "write `key = \"value\"`, with a key from docs/reference/pipeline-file.md",
            );
        }
        if members.len() > LONGEST_LIST {
            return refuse(format!("this list {}", too_many(members.len())), USE_GLOBS);
        }
        tables().try_for_each(|inner| check_size(source, inner, length + 1, keys))?;
    }
    Ok(())
}

pub(super) const USE_GLOBS: &str = "use patterns that match many names, such as shop.*";

pub(super) fn too_many(members: usize) -> String {
    format!("has {members} members, and the limit is {LONGEST_LIST}")
}

fn section_entries(
    source: &SourceFile,
    section: &str,
    table: &DeTable,
) -> Vec<Result<(&'static str, KeyEntry), Fault>> {
    let read = |(key, value): (&TomlKey, &TomlValue)| {
        let setting = settings::in_section(section)
            .find(|setting| setting.key() == key.get_ref())
            .ok_or_else(|| unknown_key(source, section, key, value))?;
        Ok((setting.name, entry(source, setting, key, value)?))
    };
    // No section has that many keys, so only unknown ones are left out, and some of those are told.
    in_file_order(table).into_iter().take(MOST_MISTAKES).map(read).collect()
}

fn in_file_order<'a, 'i>(table: &'a DeTable<'i>) -> Vec<(&'a TomlKey<'i>, &'a TomlValue<'i>)> {
    let mut members: Vec<_> = table.iter().collect();
    members.sort_by_key(|(key, _)| key.span().start);
    members
}

fn section_table<'a, 'i>(
    source: &SourceFile,
    name: &TomlKey,
    section: &'a TomlValue<'i>,
) -> Result<&'a DeTable<'i>, Fault> {
    let (names, written) = (settings::section_names(), name.get_ref().as_ref());
    match section.get_ref() {
        DeValue::Table(table) if names.contains(&written) => Ok(table),
        _ if names.contains(&written) => Err(locate(source, name, section, false).fault(
            format!("`{written}` is not written as a section"),
            format!("write one line `[{written}]`, and its keys below it"),
        )),
        DeValue::Table(_) => {
            let tables = SETTINGS.iter().filter(|setting| matches!(setting.kind, ValueKind::Table));
            let candidates = names.iter().map(|&name| (name, name));
            let guess = nearest(written, candidates.chain(tables.map(|s| (s.key(), s.name))));
            let guess = guess.map(|name| format!("did you mean [{name}]? ")).unwrap_or_default();
            Err(source.place(name.span().start, &format!("[{written}]")).fault(
                format!("unknown section [{written}]"),
                format!("{guess}The sections are {}", names.join(", ")),
            ))
        }
        _ => Err(unknown_key(source, "", name, section)),
    }
}

fn unknown_key(source: &SourceFile, section: &str, key: &TomlKey, value: &TomlValue) -> Fault {
    let written = key.get_ref().as_ref();
    let by_key = |setting: &'static Setting| (setting.key(), setting);
    let exact = SETTINGS.iter().find(|setting| setting.key() == written);
    let other_name = OTHER_NAMES.iter().find(|(name, _)| *name == letters(written));
    let guess = other_name
        .map(|(_, name)| settings::named(name))
        .or(exact)
        .or_else(|| nearest(written, settings::in_section(section).map(by_key)))
        .or_else(|| nearest(written, SETTINGS.iter().map(by_key)));
    let keys = settings::in_section(section).map(Setting::key).collect::<Vec<_>>().join(", ");
    let fix = match guess {
        Some(guess) if guess.section() == section => format!("did you mean `{}`?", guess.key()),
        Some(guess) => {
            format!("did you mean `{}` under {}?", guess.key(), settings::header(guess.section()))
        }
        None if section.is_empty() => "remove it, or put it under its section's header".into(),
        None => format!("remove it. The keys of [{section}] are {keys}"),
    };
    let within = match section {
        "" => "before the first section".into(),
        _ => format!("in [{section}]"),
    };
    // A guess may be wrong, so the value is shown only after a slip of the finger.
    let is_slip = |guess: &Setting| strsim::osa_distance(guess.key(), written) <= 2;
    let is_public = guess.is_some_and(|guess| guess.is_public() && is_slip(guess));
    locate(source, key, value, is_public).fault(format!("unknown key `{written}` {within}"), fix)
}

pub(super) fn nearest<'a, T>(
    written: &str,
    candidates: impl Iterator<Item = (&'a str, T)>,
) -> Option<T> {
    let written = letters(written);
    let likeness = |name: &str| {
        let name = letters(name);
        let longer = name.len().max(written.len()) as f64;
        let spelling = 1.0 - strsim::osa_distance(&name, &written) as f64 / longer;
        let overlaps = written.len() > 2 && (name.contains(&written) || written.contains(&name));
        if overlaps { spelling.max(0.6 + spelling / 10.0) } else { spelling }
    };
    let scored = candidates.map(|(name, candidate)| (likeness(name), candidate));
    let best = scored.filter(|(score, _)| *score >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0));
    best.map(|(_, candidate)| candidate)
}

/// Shows this key and its value alone: the rest of the line may be a comment or another key.
fn locate(source: &SourceFile, key: &TomlKey, value: &TomlValue, is_public: bool) -> FileLine {
    let name = source.text.get(key.span()).unwrap_or_default();
    let written = source.text.get(key.span().start..value.span().end).filter(|written| {
        is_public && !hints_at_secret(written) && !holds_table(value) && !written.contains('#')
    });
    source.place(key.span().start, written.unwrap_or(&format!("{name} = {HIDDEN}")))
}

fn holds_table(value: &TomlValue) -> bool {
    match value.get_ref() {
        DeValue::Array(members) => members.iter().any(holds_table),
        other => other.is_table(),
    }
}

fn entry(
    source: &SourceFile,
    setting: &Setting,
    key: &TomlKey,
    value: &TomlValue,
) -> Result<KeyEntry, Fault> {
    let place = locate(source, key, value, setting.is_public());
    let wrong_shape = |found: &TomlValue| {
        place.fault(
            format!("{} cannot be a TOML {}", setting.name, found.get_ref().type_str()),
            format!("write {}", setting.kind.expectation()),
        )
    };
    let item = |value: &TomlValue| -> Result<KeyItem, Fault> {
        let text = scalar(source, setting, value).ok_or_else(|| wrong_shape(value))?;
        let literal = text.trim();
        if !is_template(literal) && !literal.is_empty() && !setting.kind.accepts(literal) {
            return Err(bad_value(setting, &place, &quoted(literal)));
        }
        Ok(KeyItem { name: String::new(), text, place: place.clone() })
    };
    let rule = |value: &TomlValue| {
        let DeValue::Table(table) = value.get_ref() else { return Err(wrong_shape(value)) };
        let place = source.place(value.span().start, &settings::header(setting.name));
        Ok((
            place,
            section_entries(source, setting.name, table).into_iter().collect::<Result<_, _>>()?,
        ))
    };
    let (mut items, mut rules) = (Vec::new(), Vec::new());
    match (setting.kind, value.get_ref()) {
        (ValueKind::Rules, DeValue::Array(members)) => {
            rules = members.iter().map(rule).collect::<Result<_, _>>()?;
        }
        (ValueKind::Rules, _) => rules.push(rule(value)?),
        (ValueKind::Table, DeValue::Table(table)) => {
            flatten(source, setting, "", table, &mut items)?;
            let mut names = HashSet::new();
            if let Some(KeyItem { name, place, .. }) =
                items.iter().find(|it| !names.insert(it.name.clone()))
            {
                let what = format!("`{name}` in [{}] is set twice", setting.name);
                return Err(place.fault(what, "keep one of the two"));
            }
        }
        (ValueKind::Table, _) => return Err(wrong_shape(value)),
        (ValueKind::List, DeValue::Array(members)) => {
            items = members.iter().map(item).collect::<Result<_, _>>()?;
        }
        _ => items.push(item(value)?),
    }
    Ok(KeyEntry { place, is_array: value.get_ref().is_array(), items, rules })
}

pub(super) fn bad_value(setting: &Setting, place: &FileLine, shown: &str) -> Fault {
    let fix = format!("write {}", setting.kind.expectation());
    place.fault(format!("{} cannot be {shown}", setting.name), fix)
}

/// TOML reads an unquoted `a.b = 1` as a table inside a table; its author means one name.
fn flatten(
    source: &SourceFile,
    setting: &Setting,
    prefix: &str,
    table: &DeTable,
    items: &mut Vec<KeyItem>,
) -> Result<(), Fault> {
    for (key, value) in in_file_order(table) {
        let name = format!("{prefix}{}", key.get_ref());
        if let DeValue::Table(inner) = value.get_ref() {
            flatten(source, setting, &format!("{name}."), inner, items)?;
            continue;
        }
        let place = source.place(key.span().start, &format!("{name} = {HIDDEN}"));
        let what = format!("`{name}` in [{}]", setting.name);
        let text = scalar(source, setting, value).ok_or_else(|| {
            place.fault(format!("{what} is a list"), "write one string, with commas in it")
        })?;
        items.push(KeyItem { name, text, place });
    }
    Ok(())
}

fn scalar(source: &SourceFile, setting: &Setting, value: &TomlValue) -> Option<String> {
    let as_written = || source.text.get(value.span()).map(str::to_owned);
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
        DeValue::Integer(number) if !matches!(setting.kind, ValueKind::Secret) => {
            let number = i128::from_str_radix(number.as_str(), number.radix());
            number.map(|number| number.to_string()).ok().or_else(as_written)
        }
        _ => as_written(),
    }
}
