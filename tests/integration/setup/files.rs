//! What helps to write a pipeline file: `init`, the mistakes that `check` lists, the JSON Schema.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::TABLE;
use crate::support::{Outcome, Pipeline, binwake, project_path, read_file};

const LEAST: &str =
    "[pipeline]\nnamespace = 'a'\nflow = 'b'\ntask = 'c'\n[mysql]\nhost = 'db'\nuser = 'cdc'\n";

fn printed(arguments: &[&str]) -> String {
    Outcome::of(&mut binwake(arguments)).succeeds().stdout
}

#[test]
fn the_starter_streams_once_its_addresses_are_filled_in_and_is_never_overwritten() {
    let (pipeline, folder) = (Pipeline::new(TABLE), TempDir::new().unwrap());
    let in_folder = |arguments: &[&str]| {
        let password = pipeline.mysql.account().1;
        Outcome::of(binwake(arguments).current_dir(&folder).env("MYSQL_PASSWORD", password))
    };
    in_folder(&["init"]).succeeds();
    let path = folder.path().join("pipeline.toml");
    let edited = read_file(&path)
        .replace("# port = 3306", &format!("port = {}", pipeline.mysql.port()))
        .replace("127.0.0.1:9092", pipeline.kafka.brokers())
        .replace("shop", &pipeline.database);
    std::fs::write(&path, &edited).unwrap();
    in_folder(&["init"]).exits(2).says(&["pipeline.toml exists"]);
    assert_eq!(read_file(&path), edited);
    in_folder(&["check", "pipeline.toml"]).succeeds();
    let run = in_folder(&["run", "pipeline.toml", "--until-caught-up"]).succeeds();
    assert_eq!(run.summary()["records"], 1);
}

#[test]
fn check_lists_every_mistake_of_a_file_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mistakes = "pasword = 'hunter2'\nport = 70000\nssl_mode = '{{ env.MODE }}'\n\
                    [kafka]\nbrokers = '{{ env.BINWAKE_UNSET }}'\n[snapshots]\n";
    std::fs::write(&file, format!("{}{mistakes}", LEAST.replace("user", "usr"))).unwrap();
    let outcome = Outcome::of(binwake(&["check"]).arg(file.path()).env("MODE", "strict")).exits(2);
    let named = ["`usr`", "`pasword`", "70000", "\"strict\"", "BINWAKE_UNSET", "[snapshots]"];
    let outcome = outcome.says(&named).hides("hunter2");
    assert_eq!(outcome.stderr.matches("ERROR").count(), named.len());
}

/// Judged by Taplo, which is what editors use.
fn fits(schema: &Path, text: &str) -> bool {
    let path = schema.with_file_name("pipeline.toml");
    std::fs::write(&path, text).unwrap();
    let mut taplo = Command::new(project_path("scripts/tool"));
    taplo.args(["taplo", "check", "--no-auto-config", "--schema"]);
    let output = taplo.arg(format!("file://{}", schema.display())).arg(&path).output().unwrap();
    // Taplo may end before it has written all of its log, so only the exit code tells.
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", output.status);
    output.status.success()
}

#[test]
fn the_json_schema_agrees_with_binwake_on_good_and_bad_files() {
    let folder = TempDir::new().unwrap();
    let schema = folder.path().join("schema.json");
    std::fs::write(&schema, printed(&["json-schema"])).unwrap();
    let default = regex::Regex::new(r#"(?m)^# (\w+ = ("[^"]+"|\w+))$"#).unwrap();
    let whole = [
        default.replace_all(&printed(&["init", "--all", "-"]), "$1").into_owned(),
        read_file(&project_path("scripts/shop/pipeline.toml")),
    ];
    whole.iter().for_each(|text| assert!(fits(&schema, text), "{text}"));
    assert!(!fits(&schema, &LEAST.replace("task = 'c'", "")));
    for (more, is_good) in [
        ("port = '3306'\nssl_mode = 'VERIFY_CA'\ntimeout = '1m 30s'\nserver_id = ''", true),
        ("port = '{{ env.PORT }}'\nconnect_for = 0\npassword = 1234", true),
        ("[kafka]\nbrokers = 'a, b'\nbuffer = '1.5 GiB'\n[kafka.properties]\nlinger.ms = 5", true),
        ("[kafka]\nbrokers = ['a', 'b']\nbuffer = 2097152", true),
        ("[[columns.mask]]\ncolumns = 'a.b.c'\nlength = 8\n[flatten]\nenabled = 'TRUE'", true),
        ("[[columns.mask]]\ncolumns = 'a.b.c'\nlength = 8\nwidth = 8", false),
        ("[flatten]\nenabled = 'perhaps'", false),
        ("pasword = 'x'", false),
        ("port = 70000", false),
        ("port = 'many'", false),
        ("ssl_mode = 'verify'", false),
        ("timeout = 10", false),
        ("password = ['x']", false),
        ("[kafka]\nbuffer = '8 lots'", false),
        ("[kafka]\nproperties = 'x'", false),
        ("[snapshots]", false),
    ] {
        assert_eq!(fits(&schema, &format!("{LEAST}{more}")), is_good, "the schema on {more}");
        let loaded = Outcome::of(binwake(&["identity"]).arg(folder.path()));
        assert_eq!(loaded.code == Some(0), is_good, "binwake on {more}");
    }
}

#[test]
fn the_deployments_pass_flags_that_binwake_takes() {
    let read = |name| read_file(&project_path(name));
    let mut helm = Command::new(project_path("scripts/tool"));
    helm.args(["helm", "template", "--kube-version=1.27.0", "--set=pipelines.shop=text"]);
    let chart = Outcome::of(helm.arg(project_path("deploy/helm"))).succeeds().stdout;
    for (text, pattern) in [
        (read("deploy/binwake.service"), r"ExecStart=\S+ (.*)"),
        (chart, r"args: \[(.*)\]"),
        (read("docker-compose.yml"), r"command: \[(.*)\]"),
    ] {
        let line = &regex::Regex::new(pattern).unwrap().captures(&text).expect(pattern)[1];
        let words =
            line.replace([',', '"'], " ").replace("0.0.0.0", "127.0.0.1").replace(":9090", ":0");
        let absent = words.replace("/etc/binwake", "/absent/binwake");
        let arguments: Vec<_> = absent.split_whitespace().collect();
        Outcome::of(&mut binwake(&arguments)).exits(2).says(&["cannot read /absent/binwake"]);
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            "{}\nCOMP_WORDS=(binwake {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _binwake binwake \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\"",
            printed(&["completions", "bash"])
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        Outcome::of(Command::new("bash").arg(file.path())).succeeds().stdout
    };
    assert_eq!(complete("che"), "check\n");
    assert_eq!(complete("run --until"), "--until-caught-up\n");
    for shell in ["zsh", "fish"] {
        assert!(printed(&["completions", shell]).contains("until-caught-up"), "{shell}");
    }
}
