//! The C headers that kernels written for nvcc often include, and that NVRTC lacks.

use std::io;
use std::path::Path;

use crate::backend::build::sources::write_below;

/// NVRTC has the functions of the empty ones built in.
const HEADERS: [(&str, &str); 9] = [
    ("assert", ""),
    ("math", include_str!("headers/math.h")),
    ("stddef", ""),
    ("stdio", ""),
    ("stdlib", ""),
    ("string", ""),
    ("float", include_str!("headers/float.h")),
    ("limits", include_str!("headers/limits.h")),
    ("stdint", include_str!("headers/stdint.h")),
];

pub fn write(directory: &Path) -> io::Result<()> {
    HEADERS.iter().try_for_each(|(name, text)| {
        write_below(directory, &format!("{name}.h"), text)?;
        write_below(directory, &format!("c{name}"), &format!("#include \"{name}.h\"\n"))
    })
}
