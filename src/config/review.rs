//! Finds all the mistakes of a file, where loading it stops at the first.

use std::path::Path;

use super::document::{Document, bad_value};
use super::kind::ValueKind;
use super::limits::MOST_MISTAKES;
use super::reader::KeyReader;
use super::settings::{SETTINGS, Setting};
use super::{Pipeline, files, identities};
use crate::model::{Fault, Symptom};

/// In the file, or in the files of the folder. Empty for a file that loads by itself.
pub(crate) fn mistakes_in(path: &Path) -> Vec<Fault> {
    let mut mistakes = Vec::new();
    for file in files(&[path.to_owned()]).unwrap_or_default() {
        for mistake in mistakes_in_file(&file).unwrap_or_else(|fault| vec![fault]) {
            if mistakes.len() < MOST_MISTAKES && !mistakes.contains(&mistake) {
                mistakes.push(mistake);
            }
        }
    }
    mistakes
}

fn mistakes_in_file(path: &Path) -> Result<Vec<Fault>, Fault> {
    let (document, mut mistakes) =
        super::source::SourceFile::open(path).and_then(Document::parse_despite_mistakes)?;
    // A key that was misspelt or refused would be reported again as missing.
    let has_lost_keys = !mistakes.is_empty();
    let mut note = |fault: Fault| {
        if !(has_lost_keys && fault.is(Symptom::MissingKey)) {
            mistakes.push(fault);
        }
    };
    let pipelines = identities(&document).map_err(&mut note).unwrap_or_default();
    let failed = pipelines.into_iter().filter_map(|(identity, reader)| {
        Pipeline::read(&reader, identity).err().map(|first| (first, reader))
    });
    for (first, reader) in failed.take(MOST_MISTAKES) {
        note(first);
        // Past a limit, every other setting would be refused for the same reason.
        if reader.scope.allowance.is_used_up() {
            break;
        }
        SETTINGS.iter().filter_map(|setting| read(&reader, setting).err()).for_each(&mut note);
    }
    Ok(mistakes)
}

fn read(reader: &KeyReader, setting: &Setting) -> Result<(), Fault> {
    let name = setting.name;
    // These are read with a scope of their own, so loading reports them, one at a time.
    let is_in_rule = setting.section().contains('.');
    if matches!(setting.kind, ValueKind::Table) || setting.section() == "pipeline" || is_in_rule {
        return Ok(());
    }
    for (text, item) in reader.texts(name)?.iter().zip(reader.items(name)) {
        if !setting.kind.accepts(text) {
            return Err(bad_value(setting, &item.place, &reader.show(name, text)));
        }
    }
    Ok(())
}
