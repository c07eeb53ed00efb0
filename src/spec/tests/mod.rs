mod arguments;
mod commands;
mod faults;
mod inputs;
mod jobs;
mod launches;
mod schema;

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::task::{Config, Digest};

/// A directory of files, which starts with an empty source in each language.
struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        for name in ["k.cu", "k.cl", "k.c"] {
            files.write(name, "");
        }
        files
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn load(&self, yaml: &str) -> Result<Loaded, SpecError> {
        load(&self.write("spec.yaml", yaml))
    }

    /// As an agent gets it.
    #[track_caller]
    fn spec(&self, yaml: &str) -> Spec {
        let spec = self.load(yaml).unwrap_or_else(|error| panic!("{error}")).spec;
        postcard::from_bytes(&postcard::to_stdvec(&spec).unwrap()).unwrap()
    }

    #[track_caller]
    fn refuses(&self, yaml: &str, cause: &str) {
        let error = self.load(yaml).err().unwrap_or_else(|| panic!("accepted: {yaml}")).to_string();
        assert!(
            error.contains(cause) && error.contains("spec.yaml:"),
            "{cause:?} is not in:\n{error}"
        );
    }
}

fn cuda(rest: &str) -> String {
    format!("kernel: {{name: k, file: k.cu}}\n{rest}\n")
}

fn point(config: &Config) -> Point<'_> {
    Point { config, size: 0, sm_count: None }
}

fn plan(spec: &Spec) -> LaunchPlan {
    spec.launch_plan(point(&spec.default_config()), Role::Candidate).unwrap()
}

fn recipe(spec: &Spec) -> Recipe {
    spec.recipe(point(&spec.default_config()), Role::Candidate).unwrap()
}
