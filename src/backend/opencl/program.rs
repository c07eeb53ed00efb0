//! Turns a program's binary back into kernels.

use std::ffi::CString;
use std::path::Path;
use std::ptr::null_mut;

use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::kernel::{Kernel, create_kernel};
use opencl3::program::{
    CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, Program, link_program, release_program,
};

use crate::backend::build::Artifact;
use crate::backend::run::Fault;

/// The first bytes of an image that contains a source and its options instead of a binary.
const SOURCE_MARK: &[u8] = b"ktunesrc";

pub fn source_image(source: &str, options: &str) -> Vec<u8> {
    [SOURCE_MARK, options.as_bytes(), b"\0", source.as_bytes()].concat()
}

/// The contents of a `source_image`. None for a binary.
fn source_and_options(image: &[u8]) -> Option<(&str, &str)> {
    let (options, source) =
        str::from_utf8(image.strip_prefix(SOURCE_MARK)?).ok()?.split_once('\0')?;
    Some((source, options))
}

/// If the compilers could not open the device, the artifact contains a source, which is compiled
/// here. Its headers are in `source_dir`.
pub fn load_artifact(
    context: &Context,
    artifact: &Artifact,
    source_dir: &Path,
) -> Result<Vec<Kernel>, Fault> {
    let Some((source, options)) = source_and_options(&artifact.image) else {
        return load(context, &artifact.image, &artifact.kernels).map_err(|error| {
            Fault::Load(format!("the OpenCL driver refuses the binary: {error}"))
        });
    };
    std::env::set_current_dir(source_dir).map_err(|error| {
        Fault::Unable(format!("cannot enter {}: {error}", source_dir.display()))
    })?;
    let mut program = Program::create_from_source(context, source)
        .map_err(|error| Fault::Unable(format!("the OpenCL compiler failed: {error}")))?;
    if let Err(error) = program.build(context.devices(), options) {
        let log = program.get_build_log(context.default_device()).unwrap_or_default();
        return Err(Fault::Compile(format!("{}\n{error}", log.trim())));
    }
    let missing = |name, error| Fault::Compile(format!("the source has no kernel {name}: {error}"));
    let kernels = artifact.kernels.iter();
    kernels.map(|name| Kernel::create(&program, name).map_err(|e| missing(name, e))).collect()
}

/// A kernel keeps its program alive.
pub fn load(context: &Context, image: &[u8], names: &[String]) -> Result<Vec<Kernel>, ClError> {
    // SAFETY: the device is the context's, and there is one binary for it.
    let mut program = unsafe { Program::create_from_binary(context, context.devices(), &[image]) }?;
    let is_unlinked = image.starts_with(b"poclbin")
        && program.get_build_binary_type(context.default_device())?
            == CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT;
    if is_unlinked {
        return link(context, &program, names);
    }
    program.build(context.devices(), "-cl-kernel-arg-info")?;
    names.iter().map(|name| Kernel::create(&program, name)).collect()
}

/// opencl3's own `Program::link` passes the program in the context's place.
fn link(context: &Context, object: &Program, names: &[String]) -> Result<Vec<Kernel>, ClError> {
    let (devices, options) = (context.devices(), c"-cl-kernel-arg-info");
    // SAFETY: the handles are live, and the linked program is released once, after its last use.
    unsafe {
        let linked =
            link_program(context.get(), devices, options, &[object.get()], None, null_mut())?;
        let kernels = names.iter().map(|name| {
            let name = CString::new(name.as_str()).unwrap_or_default();
            Ok(Kernel::new(create_kernel(linked, &name)?))
        });
        let kernels = kernels.collect();
        release_program(linked)?;
        kernels
    }
}
