//! The C headers that kernels written for nvcc often include, and that NVRTC lacks.

use std::io;
use std::path::{Path, PathBuf};

use crate::backend::build::sources::write_below;
use crate::spec::scan::words;

/// Some are empty because NVRTC has their functions built in.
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

/// The headers that define a name which the log reports as undefined. nvcc always includes them.
pub fn missed(directory: &Path, log: &str) -> Vec<PathBuf> {
    let is_missed = |word: &str| log.contains(&format!("identifier \"{word}\" is undefined"));
    let wanted = HEADERS.iter().filter(|(_, text)| words(text).any(is_missed));
    wanted.map(|(name, _)| directory.join(format!("{name}.h"))).collect()
}
