//! Sets a Kafka property, in the file and for the import's own reading of Kafka.

use super::Translation;
use super::text::Text;

pub(super) fn set_property(state: &mut Translation, key: &str, value: Text) {
    state.draft.set(&format!("kafka.properties.{key}"), &value);
    state.client.push((key.to_owned(), value));
}

/// A `value` that cannot be had here comes from the variable for the import too.
pub(super) fn set_secret_property(
    state: &mut Translation,
    key: &str,
    name: &str,
    value: Option<&str>,
) {
    let unprefixed = key.trim_start_matches("sasl.").trim_start_matches("ssl.");
    let variable = &format!("KAFKA_{}", unprefixed.replace('.', "_").to_ascii_uppercase());
    let secret =
        value.map(|value| state.connector.parse(name, value)).filter(|it| !it.is_foreign());
    let part = key.rsplit('.').next().unwrap_or(key);
    let origin = format!("the {part} in {}", state.connector.written_name(name));
    let written = secret.clone().unwrap_or(Text::literal(""));
    state.draft.set_secret(&format!("kafka.properties.{key}"), &written, variable, &origin);
    state.client.push((key.to_owned(), secret.unwrap_or(Text::variable(variable))));
}
