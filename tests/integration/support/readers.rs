//! Other projects' readers of records, in one run of a JVM.

use super::project_path;
use super::stack::stack;

/// What each named reader of `tests/connect/Readers.java` finds in its input.
pub(crate) fn read_by(inputs: &[(&str, String)]) -> Vec<String> {
    let source = project_path("tests/connect/Readers.java");
    let lines: String =
        inputs.iter().map(|(reader, input)| format!("{reader} {input}\n")).collect();
    let output = stack(
        &["readers", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", source.to_str().unwrap()],
        &lines,
    );
    assert_eq!(output.lines().count(), inputs.len(), "{output}");
    output.lines().map(String::from).collect()
}
