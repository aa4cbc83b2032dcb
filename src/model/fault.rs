//! The error that reaches a person: what failed, where, and what to do about it.

use std::fmt;

use super::{Fix, TableName};

/// Stands for row data where that may not be shown.
pub(crate) const SEE_THE_LOG: &str = "(see the log)";

/// What kind of thing went wrong. Whether to retry is decided from this, elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A server is down, slow or cut off. The same work may succeed later.
    Unavailable,
    /// Kafka stopped the producer: its transaction timed out, or another copy has taken over.
    Fenced,
    /// MySQL dropped the reader for another one of the same identity.
    Evicted,
    /// Another copy has claimed the pipeline.
    Superseded,
    /// A fact about the data or the servers that no retry changes.
    Refused,
    /// The pipeline file or the command line is wrong.
    Invalid,
}

/// What a caller may act on, beyond the choice between retry and stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symptom {
    /// MySQL is up, but it or the account has no connection to spare.
    NoConnection,
    /// The kind of that in which other accounts still get connections.
    AccountFull,
    /// MySQL or Kafka turned the account away: a wrong or expired password or certificate, a lock.
    LoginRefused,
    /// The same of the schema registry, whose first login comes after the start.
    RegistryLoginRefused,
    /// MySQL is a replica that has yet to apply what the pipeline has read.
    CatchingUp,
    /// MySQL cannot serve its log from the position that was asked for.
    BadPosition,
    /// MySQL withholds transactions that were logged under another `gtid_mode`.
    GtidModeChanged,
    /// The point that was looked for is not in this server's log.
    NotInLog,
    /// A crash may have cut changes from MySQL's log, which goes on after it.
    Crashed,
    /// MySQL has purged a part of its log that was not read.
    Purged,
    /// MySQL's log does not go on from the stored position, for another reason than those two.
    Diverged,
    /// Another session has held a lock for longer than the query would wait.
    Locked,
    /// The table that MySQL has now is not the one of that place in the log.
    Redefined,
    /// A topic that had a table's rows was deleted.
    LostTopic,
    /// There is no state, although the pipeline has run before.
    LostState,
    /// There is no state, and its topics hold rows that the pipeline may have written.
    MayHaveLostState,
    /// Kafka takes no batch with that compression.
    CodecRefused,
    /// MySQL writes no binlog.
    BinlogOff,
    /// The table's tablespace is discarded, or it is a MERGE table that lacks a fitting part.
    TableUnreadable,
    /// Its fix tells how to skip the transaction.
    Skippable,
    /// The pipeline file lacks a key that it must have.
    MissingKey,
}

/// Never holds a password, or any value of a row but its key. Each line feed in it is binwake's
/// own, and is followed by an indent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}\n  fix: {}", fix.in_general())]
pub(crate) struct Fault {
    pub cause: Cause,
    /// What failed and where, with the settings involved and their values.
    pub what: String,
    /// What to do.
    pub fix: Fix,
    pub symptom: Option<Symptom>,
    /// `what` without its row data, if it has any: the log may show that, and the routes may not.
    /// So one fault's text goes into another's only by [`Self::reworded`] or [`Self::also`].
    pub redacted: Option<String>,
}

impl Fault {
    pub(crate) fn new(cause: Cause, what: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self::of_lines(cause, on_one_line(what.into()), fix.into().map(on_one_line))
    }

    /// For text of several lines, in which whatever came from outside is escaped already.
    pub(crate) fn of_lines(cause: Cause, what: String, fix: impl Into<Fix>) -> Self {
        Self { cause, what, fix: fix.into(), symptom: None, redacted: None }
    }

    pub(crate) fn with(self, symptom: Symptom) -> Self {
        Self { symptom: Some(symptom), ..self }
    }

    pub(crate) fn is(&self, symptom: Symptom) -> bool {
        self.symptom == Some(symptom)
            || (self.symptom, symptom) == (Some(Symptom::AccountFull), Symptom::NoConnection)
    }

    pub(crate) fn unavailable(what: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self::new(Cause::Unavailable, what, fix)
    }

    pub(crate) fn refused(what: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self::new(Cause::Refused, what, fix)
    }

    pub(crate) fn invalid(what: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self::new(Cause::Invalid, what, fix)
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::refused(
            format!("cannot start a thread: {error}"),
            "raise the limits on processes and open files (ulimit -u and -n), or run fewer pipelines",
        )
    }

    /// Puts the place in front: a pipeline, a table, a position.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        let place = on_one_line(place.to_string());
        self.reworded(|what| format!("{place}: {what}"))
    }

    /// Puts a row in front, as far as it is known. This is the only way to name a key.
    pub(crate) fn in_row(self, table: Option<&TableName>, key: Option<impl fmt::Display>) -> Self {
        let Some(key) = key else {
            return table.iter().fold(self, |fault, name| fault.within(format!("table {name}")));
        };
        let table = table.map(|name| format!("table {name}, ")).unwrap_or_default();
        let redacted = format!("{table}key {SEE_THE_LOG}: ");
        let redacted = on_one_line(redacted) + self.without_row_data();
        Self { redacted: Some(redacted), ..self.within(format!("{table}key {key}")) }
    }

    /// `redacted` is what the routes show in place of `what`.
    pub(crate) fn redacted_as(self, redacted: String) -> Self {
        Self { redacted: Some(on_one_line(redacted)), ..self }
    }

    /// Builds a longer `what` around the present one.
    pub(crate) fn reworded(self, reword: impl Fn(&str) -> String) -> Self {
        Self { what: reword(&self.what), redacted: self.redacted.as_deref().map(reword), ..self }
    }

    /// Adds a line that says what else failed.
    pub(crate) fn also(self, other: &Self) -> Self {
        let join = |first: &str, second: &str| format!("{first}\n  also {second}");
        let what = join(&self.what, &other.what);
        let redacted = join(self.without_row_data(), other.without_row_data());
        Self { redacted: (redacted != what).then_some(redacted), what, ..self }
    }

    /// For the field `fault` of a log event, which then shows the fix, and keeps the fault's lines.
    pub(crate) fn as_field(&self) -> &(dyn std::error::Error + 'static) {
        self
    }

    pub(crate) fn without_row_data(&self) -> &str {
        self.redacted.as_ref().unwrap_or(&self.what)
    }

    /// The first line of `what`.
    pub(crate) fn headline(&self) -> &str {
        self.what.lines().next().unwrap_or_default()
    }

    /// The further lines of `what`, each with the line feed before it.
    pub(crate) fn details(&self) -> &str {
        &self.what[self.headline().len()..]
    }
}

/// For messages: "1 table", "2 tables".
pub(crate) fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub(crate) fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || ".,:_-@/=".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn on_one_line(text: String) -> String {
    if text.contains('\n') { text.replace('\n', r"\n") } else { text }
}

/// The same as [`printable`] for the text of a [`Fault`], whose own lines stay.
pub(crate) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split("\n  ").map(printable)).join("\n  ")
}

/// Names and keys come from outside, and must neither steer a terminal nor begin a line.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            // The last two are Unicode's line ends and the marks that reorder a line.
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_default());
            }
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_out_of_the_redacted_text_however_the_fault_grows() {
        let table = TableName::new("shop", "t");
        let row = Fault::refused("too large", "").in_row(Some(&table), Some(r#"{"a":"x: y"}"#));
        let fault = Fault::refused("first", "").also(&row.within("snapshot")).within("p");
        let fault = fault.reworded(|what| format!("{what}\n  gave up"));
        assert_eq!(fault.headline(), "p: first");
        assert_eq!(
            fault.details(),
            "\n  also snapshot: table shop.t, key {\"a\":\"x: y\"}: too large\n  gave up"
        );
        assert_eq!(
            fault.without_row_data(),
            "p: first\n  also snapshot: table shop.t, key (see the log): too large\n  gave up"
        );
    }

    #[test]
    fn a_row_without_a_key_has_nothing_to_leave_out() {
        let fault = Fault::refused("bad", "").in_row(Some(&TableName::new("a", "b")), None::<&str>);
        assert_eq!([&*fault.what, fault.without_row_data()], ["table a.b: bad"; 2]);
    }
}
