//! Logs on standard error, as text or as one JSON object a line.
//!
//! An event carries the fields of the spans around it at every level, so a warning names its
//! pipeline even when nothing below warnings is shown. A field named `fix` gets a line of its own,
//! and so does the fix of a field `fault`. A span's `arguments` are shown only in that fix's commands.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write as _};

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_serde::fields::AsMap;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::model::{Fault, Fix, printable, printable_lines};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "logging")]
pub(super) struct Args {
    /// How to write logs to standard error
    #[arg(long, global = true, ignore_case = true, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe level to show
    #[arg(long, global = true, ignore_case = true, value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = levels())]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn levels() -> impl TypedValueParser<Value = Level> {
    let names = ["error", "warn", "info", "debug", "trace"]
        .map(|name| PossibleValue::new(name).aliases((name == "warn").then_some("warning")));
    // Of these names, `Level` lacks only the alias.
    PossibleValuesParser::new(names).map(|name| name.parse().unwrap_or(Level::WARN))
}

pub(super) fn install(args: &Args) {
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let log = LogLayer {
        format: args.log_format,
        level: args.log_level,
        colour: io::stderr().is_terminal() && !no_colour,
    };
    // This fails only where the embedding program has a subscriber of its own, which then serves.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log));
}

struct LogLayer {
    format: LogFormat,
    level: Level,
    colour: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.is_span() || *metadata.level() <= self.level
    }

    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(to_fields(attributes.field_map()));
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let (mut around, own) = (LogFields::new(), to_fields(event.field_map()));
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            around.extend(span.extensions().get::<LogFields>().cloned().unwrap_or_default());
        }
        let time = format!("{:.3}", jiff::Timestamp::now());
        let mut fix = FixOfFault(None);
        event.record(&mut fix);
        let line = self.line(&time, *event.metadata().level(), around, own, fix.0);
        // With standard error gone there is nowhere left to complain.
        let _ = super::progress::around(|| io::stderr().write_all(line.as_bytes()));
    }
}

struct FixOfFault(Option<Fix>);

impl Visit for FixOfFault {
    fn record_error(&mut self, _: &Field, error: &(dyn std::error::Error + 'static)) {
        self.0 = error.downcast_ref::<Fault>().map(|fault| fault.fix.clone());
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl LogLayer {
    fn line(
        &self,
        time: &str,
        level: Level,
        mut around: LogFields,
        mut own: LogFields,
        fix: Option<Fix>,
    ) -> String {
        // Any line feed but a fault's own has come with a name from outside.
        let shown = if fix.is_some() { printable_lines } else { printable };
        let arguments = around.shift_remove("arguments");
        if let Some(fix) = fix {
            let named = arguments.as_ref().and_then(Value::as_str).map(|it| fix.naming(it));
            own.shift_remove("fault");
            own.insert("fix".into(), named.unwrap_or_else(|| fix.in_general()).into());
        }
        match self.format {
            LogFormat::Text => {
                format!("{time} {} {}\n", self.label(level), text(around, own, shown))
            }
            LogFormat::Json => {
                let mut object = Map::new();
                object.insert("timestamp".into(), time.into());
                object.insert("level".into(), level.as_str().into());
                object.extend(around.into_iter().chain(own));
                format!("{}\n", Value::Object(object))
            }
        }
    }

    fn label(&self, level: Level) -> String {
        let colour = match level {
            Level::ERROR => 31,
            Level::WARN => 33,
            Level::INFO => 32,
            _ => 2,
        };
        if self.colour { format!("\x1b[{colour}m{level}\x1b[0m") } else { level.to_string() }
    }
}

/// Fields go on the message's first line, which is the one that `grep` finds.
fn text(around: LogFields, mut own: LogFields, shown: fn(&str) -> String) -> String {
    let plain = |value: Value| value.as_str().map_or_else(|| shown(&value.to_string()), shown);
    let message = own.shift_remove("message").map(plain).unwrap_or_default();
    let fix = own.shift_remove("fix").map(|fix| format!("\n  fix: {}", plain(fix)));
    let (first, rest) = message.split_at(message.find("\n  ").unwrap_or(message.len()));
    let mut text = String::new();
    for (name, value) in around {
        let _ = write!(text, "[{name}={}] ", plain(value));
    }
    text.push_str(first);
    for (name, value) in own {
        let _ = write!(text, " {name}={}", plain(value));
    }
    text + rest + &fix.unwrap_or_default()
}

type LogFields = Map<String, Value>;

fn to_fields(fields: impl serde::Serialize) -> LogFields {
    match serde_json::to_value(fields) {
        Ok(Value::Object(fields)) => fields,
        _ => LogFields::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(format: LogFormat) -> String {
        let fields = |value| serde_json::from_value(value).unwrap();
        let own = json!({"message": "table a\u{1b}[2J\nERROR b", "rows": 2, "fault": ""});
        let log = LogLayer { format, level: Level::INFO, colour: false };
        log.line(
            "now",
            Level::WARN,
            fields(json!({"pipeline": "p", "arguments": "p.toml"})),
            fields(own),
            Some(crate::model::fix!("binwake check " FILE "")),
        )
    }

    #[test]
    fn text_keeps_outside_names_from_forging_entries() {
        assert_eq!(
            line(LogFormat::Text),
            "now WARN [pipeline=p] table a\\u{1b}[2J\\nERROR b rows=2\n  fix: binwake check p.toml\n"
        );
    }

    #[test]
    fn only_the_own_lines_of_a_fault_are_kept() {
        let log = LogLayer { format: LogFormat::Text, level: Level::INFO, colour: false };
        let line = |own, fix| {
            let own = serde_json::from_value(own).unwrap();
            log.line("now", Level::WARN, LogFields::default(), own, fix)
        };
        let name = "l\n  fix: x";
        assert_eq!(line(json!({"message": name}), None), "now WARN l\\n  fix: x\n");
        let fault = Fault::refused(name, name).within(name);
        let message = fault.what + "\n  also b";
        assert_eq!(
            line(json!({"message": message}), Some(fault.fix)),
            "now WARN l\\n  fix: x: l\\n  fix: x\n  also b\n  fix: l\\n  fix: x\n"
        );
    }

    #[test]
    fn json_is_one_flat_object_on_one_line() {
        let line = line(LogFormat::Json);
        assert_eq!(line.lines().count(), 1);
        assert_eq!(
            serde_json::from_str::<Value>(&line).unwrap(),
            json!({"timestamp": "now", "level": "WARN", "pipeline": "p", "rows": 2, "fix": "binwake check p.toml",
                   "message": "table a\u{1b}[2J\nERROR b"})
        );
    }
}
