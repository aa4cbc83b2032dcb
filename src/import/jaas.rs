//! Reads the value of `sasl.jaas.config`: a login module, a flag, and its options.

use std::sync::LazyLock;

use regex::Regex;

static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([\w.$-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#)
        .expect("the expression is valid")
});

#[derive(Default)]
pub(super) struct Jaas {
    /// Its class, without the package. Empty if it is not known.
    pub module: String,
    /// Those that nothing has taken yet.
    pub options: Vec<(String, String)>,
}

impl Jaas {
    pub(super) fn parse(text: &str) -> Self {
        let module = text.split_whitespace().next().and_then(|class| class.rsplit('.').next());
        let options = OPTION.captures_iter(text).filter_map(|found| {
            let value = found.iter().skip(2).flatten().next()?.as_str();
            Some((found[1].to_owned(), value.replace("\\\"", "\"").replace("\\\\", "\\")))
        });
        Self { module: module.unwrap_or_default().to_owned(), options: options.collect() }
    }

    /// The value of one of these options, which have spaces between them. The last counts.
    pub(super) fn take(&mut self, names: &str) -> Option<String> {
        let found = self.options.extract_if(.., |(name, _)| names.split(' ').any(|it| it == name));
        found.last().map(|(_, value)| value)
    }

    /// The options that begin so, without that.
    pub(super) fn take_below(&mut self, prefix: &str) -> Vec<(String, String)> {
        let found = self.options.extract_if(.., |(name, _)| name.starts_with(prefix));
        found.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect()
    }
}
