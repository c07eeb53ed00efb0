//! The state of the files that an invocation's results depend on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One `survey` line. An invocation writes some after its `Start`, and some after its `End`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Whether the survey was taken after the invocation's tasks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
    /// Only in an invocation's first survey.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// The files that differ from the last survey. `None` means that the file was removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<(String, Option<Stamp>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The invocation's real inputs. The inputs in its `Start` only name the set of results that it
    /// adds to.
    pub inputs: BTreeMap<String, String>,
    /// Where its programs ran.
    pub directory: Option<Location>,
    /// The user declared all earlier results valid for these inputs and files.
    pub kept: bool,
    /// The scripts, programs and sources that all of its results depend on.
    pub files: Vec<String>,
    /// The journal's modification time after its last write by release 0.1.0, which took no
    /// surveys.
    pub unsurveyed_until: Option<f64>,
}

/// A path that is still recognised after a project has moved together with its runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub absolute: PathBuf,
    /// From the run's directory.
    pub relative: PathBuf,
}

/// The state of a file. Times are Unix times in seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    pub mtime: f64,
    pub ctime: f64,
    /// None where reading the file would have taken too long.
    pub digest: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SurveyLine {
    pub survey: Survey,
}
