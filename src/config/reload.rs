//! Reads the pipeline files again for a process that runs them. No bad file harms a good pipeline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Pipeline, duplicate, files_in, load_file, refuse_pipe};
use crate::model::Fault;

pub(crate) type ByFile = BTreeMap<PathBuf, Vec<Pipeline>>;

pub(crate) struct Reloaded {
    /// All that are to run from now on. A refused file's are as they were.
    pub pipelines: Vec<Pipeline>,
    /// By file or folder.
    pub refused: BTreeMap<PathBuf, Fault>,
}

/// `judge` is given the pipelines of each file, and may refuse files.
pub(crate) fn reload(
    paths: &[PathBuf],
    current: &[&Pipeline],
    judge: impl FnOnce(&ByFile) -> BTreeMap<PathBuf, Fault>,
) -> Reloaded {
    let mut current_by_file = HashMap::<&Path, Vec<&Pipeline>>::new();
    current.iter().for_each(|it| current_by_file.entry(&it.path).or_default().push(it));
    let current_in = |file: &Path| -> Vec<Pipeline> {
        current_by_file.get(file).into_iter().flatten().copied().cloned().collect()
    };
    let (mut by_file, mut refused) = (BTreeMap::new(), BTreeMap::new());
    for path in paths {
        let known = current.iter().map(|pipeline| &pipeline.path);
        let inside: Vec<_> = known.filter(|file| file.parent() == Some(path)).collect();
        // A folder that has gone is more likely a lost mount than a wish to stop everything in it.
        let listed = match path.symlink_metadata() {
            _ if path.is_dir() || !inside.is_empty() => files_in(path),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            _ => Ok(vec![path.clone()]),
        };
        let files = listed.unwrap_or_else(|fault| {
            refused.insert(path.clone(), fault);
            by_file.extend(inside.into_iter().map(|file| (file.clone(), current_in(file))));
            Vec::new()
        });
        for file in files {
            let loaded = refuse_pipe(&file).and_then(|()| load_file(&file));
            let pipelines = loaded.unwrap_or_else(|fault| {
                refused.insert(file.clone(), fault);
                current_in(&file)
            });
            by_file.insert(file, pipelines);
        }
    }
    let mut refuse = |by_file: &mut ByFile, faults: BTreeMap<PathBuf, Fault>| {
        let (mut faults, mut withdrawn) = (faults.into_iter(), Vec::new());
        // A file that is put back has only identities of its own, so it is not refused twice.
        while let Some((file, fault)) = faults.next().or_else(|| intruder(by_file, current)) {
            withdrawn.extend(by_file.insert(file.clone(), current_in(&file)).into_iter().flatten());
            refused.insert(file, fault);
        }
        withdrawn
    };
    let mut withdrawn = refuse(&mut by_file, BTreeMap::new());
    let faults = judge(&by_file);
    withdrawn.extend(refuse(&mut by_file, faults));
    let mut pipelines = Vec::from_iter(by_file.into_values().flatten());
    // One that was to move into a refused file runs on, though its own file has given it up.
    let mut homeless = HashSet::<_>::from_iter(withdrawn.iter().map(|it| &it.identity));
    for pipeline in &pipelines {
        homeless.remove(&pipeline.identity);
    }
    pipelines.extend(current.iter().filter(|it| homeless.contains(&it.identity)).copied().cloned());
    Reloaded { pipelines, refused }
}

/// Of two files with one identity, the one that did not have it before.
fn intruder(by_file: &ByFile, current: &[&Pipeline]) -> Option<(PathBuf, Fault)> {
    let mut defined_in = HashMap::new();
    by_file.values().flatten().find_map(|Pipeline { identity, path, .. }| {
        let first = defined_in.insert(identity, path)?;
        let had_it = current.iter().any(|old| old.identity == *identity && old.path == *path);
        Some((if had_it { first } else { path }.clone(), duplicate(identity, first, path)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Folder {
        root: tempfile::TempDir,
        current: Vec<Pipeline>,
    }

    impl Folder {
        fn with(files: &[(&str, &str)]) -> Self {
            let mut folder = Self { root: tempfile::tempdir().unwrap(), current: Vec::new() };
            std::fs::create_dir(folder.path()).unwrap();
            folder.after(files);
            folder
        }

        fn path(&self) -> PathBuf {
            self.root.path().join("pipelines")
        }

        /// Writes files with these iterations and reloads: `file=iteration` of each pipeline, then
        /// `!file` of each refusal.
        fn after(&mut self, files: &[(&str, &str)]) -> String {
            for (name, iterations) in files {
                let text = format!(
                    "[pipeline]\nnamespace = 'n'\nflow = 'f'\ntask = 't'\nfor_each = '{iterations}'\n\
                     [mysql]\nhost = '127.0.0.1'\nuser = 'u'"
                );
                std::fs::write(self.path().join(format!("{name}.toml")), text).unwrap();
            }
            let judge = |files: &ByFile| {
                let unfit = files.keys().filter(|file| file.ends_with("unfit.toml"));
                unfit.map(|file| (file.clone(), Fault::refused("", ""))).collect()
            };
            let Reloaded { pipelines, refused } =
                reload(&[self.path()], &Vec::from_iter(&self.current), judge);
            self.current = pipelines;
            let stem = |path: &Path| path.file_stem().unwrap().display().to_string();
            let running = self.current.iter().map(|pipeline| {
                format!("{}={}", stem(&pipeline.path), &pipeline.identity.to_string()[6..])
            });
            let refused = refused.keys().map(|path| format!("!{}", stem(path)));
            Vec::from_iter(running.chain(refused)).join(" ")
        }
    }

    #[test]
    fn a_bad_file_keeps_its_pipelines_while_the_others_change() {
        let mut folder = Folder::with(&[("a", "1,2"), ("b", "3")]);
        assert_eq!(folder.after(&[("a", "'"), ("b", "4"), ("c", "'")]), "a=1 a=2 b=4 !a !c");
    }

    #[test]
    fn an_identity_stays_with_its_file_until_that_gives_it_up() {
        let mut folder = Folder::with(&[("b", "1"), ("c", "2")]);
        assert_eq!(folder.after(&[("a", "1,9"), ("c", "1")]), "b=1 c=2 !a !c");
        assert_eq!(folder.after(&[("a", "9"), ("b", "2")]), "a=9 b=2 c=1");
        // Refusing b gives it back the identity that a was about to take.
        assert_eq!(folder.after(&[("a", "2"), ("b", "1")]), "a=9 b=2 c=1 !a !b");
    }

    #[test]
    fn a_pipeline_that_was_to_move_into_a_refused_file_runs_on() {
        let mut folder = Folder::with(&[("a", "1,2")]);
        assert_eq!(folder.after(&[("a", "1"), ("unfit", "2,3")]), "a=1 a=2 !unfit");
        assert_eq!(folder.after(&[]), "a=1 a=2 !unfit");
    }

    #[test]
    fn an_emptied_folder_stops_its_pipelines_and_a_missing_one_does_not() {
        let mut folder = Folder::with(&[("a", "1")]);
        std::fs::remove_dir_all(folder.path()).unwrap();
        assert_eq!(folder.after(&[]), "a=1 !pipelines");
        std::fs::create_dir(folder.path()).unwrap();
        assert_eq!(folder.after(&[]), "");
    }
}
