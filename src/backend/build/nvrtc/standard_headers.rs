//! The C headers that kernels written for nvcc often include, and that NVRTC lacks.

use std::io;
use std::path::{Path, PathBuf};

use crate::backend::build::scan::words;
use crate::backend::build::sources::write_below;

/// NVRTC has the functions of the empty ones built in.
const HEADERS: [(&str, &str); 12] = [
    ("assert", ""),
    ("math", include_str!("headers/math.h")),
    ("stdbool", ""),
    ("stddef", ""),
    ("stdio", ""),
    ("stdlib", ""),
    ("string", ""),
    ("float", include_str!("headers/float.h")),
    ("limits", include_str!("headers/limits.h")),
    ("stdint", include_str!("headers/stdint.h")),
    ("inttypes", "#include \"stdint.h\"\n"),
    ("sys/types", include_str!("headers/types.h")),
];

pub fn write(directory: &Path) -> io::Result<()> {
    HEADERS.iter().try_for_each(|(name, text)| {
        write_below(directory, &format!("{name}.h"), text)?;
        if name.contains('/') {
            return Ok(());
        }
        write_below(directory, &format!("c{name}"), format!("#include \"{name}.h\"\n"))
    })
}

/// Those in the directory that define a name which this log misses. nvcc includes them unasked.
pub fn missed(directory: &Path, log: &str) -> Vec<PathBuf> {
    let is_missed = |word: &str| log.contains(&format!("identifier \"{word}\" is undefined"));
    let wanted = HEADERS.iter().filter(|(_, text)| words(text).any(is_missed));
    wanted.map(|(name, _)| directory.join(format!("{name}.h"))).collect()
}
