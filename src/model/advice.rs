//! What a fault advises. Most code that gives advice does not know which pipeline it serves, and a
//! stored stop is read by someone with another copy of the file. So the commands in a fix leave a
//! gap for the file, and whoever shows the fix names it.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

/// The texts before, between and after the gaps. It has no `Display`, which would lose those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredFix")]
pub(crate) struct Fix(pub(crate) Vec<String>);

/// Format strings, with `FILE` between them where a command takes the pipeline's file.
macro_rules! fix {
    ($($text:literal)FILE+) => {
        $crate::model::Fix(vec![$(format!($text)),+])
    };
}
pub(crate) use fix;

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredFix {
    Whole(String),
    Texts(Vec<String>),
}

impl Fix {
    /// `arguments` are what a command needs to find the pipeline.
    pub(crate) fn naming(&self, arguments: &str) -> String {
        self.0.join(arguments)
    }

    /// For a reader whose pipeline is not known.
    pub(crate) fn in_general(&self) -> String {
        self.naming("FILE")
    }

    pub(crate) fn map(self, change: impl Fn(String) -> String) -> Self {
        Self(self.0.into_iter().map(change).collect())
    }
}

impl<T: Into<String>> From<T> for Fix {
    fn from(text: T) -> Self {
        Self(vec![text.into()])
    }
}

impl From<StoredFix> for Fix {
    fn from(stored: StoredFix) -> Self {
        match stored {
            StoredFix::Whole(text) => text.into(),
            StoredFix::Texts(texts) => Self(texts),
        }
    }
}

impl<T: Into<Self>> AddAssign<T> for Fix {
    fn add_assign(&mut self, more: T) {
        let mut more = more.into().0.into_iter();
        let joined = self.0.pop().into_iter().chain(more.next()).collect();
        self.0.extend([joined].into_iter().chain(more));
    }
}

impl<T: Into<Self>> Add<T> for Fix {
    type Output = Self;

    fn add(mut self, more: T) -> Self {
        self += more;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gaps_get_the_file_however_the_fix_grows_or_is_stored() {
        let table = "`binwake verify FILE`";
        let fix = fix!("drop {table}, run `binwake verify " FILE "`") + ", " + fix!("`b " FILE "`");
        let stored: Fix = serde_json::from_value(serde_json::json!(fix)).unwrap();
        assert_eq!(
            stored.naming("p.toml"),
            "drop `binwake verify FILE`, run `binwake verify p.toml`, `b p.toml`"
        );
        assert_eq!(serde_json::from_str::<Fix>("\"wait\"").unwrap(), "wait".into());
    }
}
