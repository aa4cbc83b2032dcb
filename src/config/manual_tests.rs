//! Holds docs/reference/pipeline-file.md against the declared settings.

use super::document::Document;
use super::kind::ValueKind;
use super::settings::{self, Fallback, Setting};

const MANUAL: &str = include_str!("../../docs/reference/pipeline-file.md");

fn row(setting: &Setting) -> String {
    let value = match setting.kind {
        ValueKind::Text | ValueKind::Secret => "text".into(),
        ValueKind::Path => "path".into(),
        ValueKind::List => "list".into(),
        ValueKind::Table => "table".into(),
        ValueKind::Rules => "rules".into(),
        ValueKind::Boolean => "`true`, `false`".into(),
        ValueKind::Integer(..) => "number".into(),
        ValueKind::Duration(..) => "time".into(),
        ValueKind::Size(..) => "size".into(),
        ValueKind::Choice(names) => format!("`{}`", names().join("`, `")),
    };
    let default = match setting.default {
        Fallback::Required(_) => "required".into(),
        Fallback::Value(text) => format!("`{text}`"),
        Fallback::Unset => "unset".into(),
    };
    format!("| `{}` | {value} | {default} | {} |\n", setting.key(), setting.help)
}

#[test]
fn the_manual_lists_exactly_the_declared_keys() {
    let table = |section| {
        let rows: String = settings::in_section(section).map(row).collect();
        let header = settings::header(section);
        format!(
            "### `{header}`\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n{rows}\n"
        )
    };
    let has_keys = |section: &&str| settings::in_section(section).next().is_some();
    let tables = settings::all_section_names().into_iter().filter(has_keys).map(table);
    let missing: String = tables.filter(|table| !MANUAL.contains(table)).collect();
    assert!(missing.is_empty(), "docs/reference/pipeline-file.md should have:\n\n{missing}");
}

#[test]
fn the_manuals_examples_have_only_known_keys() {
    let first = include_str!("../../docs/guides/first-pipeline.md");
    let production = include_str!("../../docs/guides/production.md");
    let repairs = include_str!("../../docs/reference/repairs.md");
    let logins = include_str!("../../docs/reference/logins.md");
    let pages = [MANUAL, logins, first, production, repairs];
    let examples = Vec::from_iter(pages.iter().flat_map(|page| page.split("```toml\n").skip(1)));
    assert!(!examples.is_empty());
    for example in examples {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, example.split("```").next().unwrap()).unwrap();
        let document = super::SourceFile::open(file.path()).and_then(Document::parse);
        assert_eq!(document.err(), None, "{example}");
    }
}

#[test]
fn each_managed_services_example_completes_a_pipeline_file() {
    let guide = include_str!("../../docs/guides/managed-services.md");
    let secrets = regex::Regex::new(r"\{\{ env\.\w+ }}").unwrap();
    let mut examples = guide.split("```toml\n").skip(1).map(|example| {
        let example = secrets.replace_all(example.split("```").next().unwrap(), "secret");
        example.parse::<toml::Table>().unwrap()
    });
    let (whole, mut count) = (examples.next().unwrap(), 0);
    for example in examples {
        let (mut sections, file) = (whole.clone(), tempfile::NamedTempFile::new().unwrap());
        sections.extend(example);
        std::fs::write(&file, sections.to_string()).unwrap();
        let unused = super::load_file(file.path()).map(|mut it| it.remove(0).unused);
        assert_eq!(unused, Ok(Vec::new()), "{sections}");
        count += 1;
    }
    assert_eq!(count, guide.matches("\n### ").count());
}
