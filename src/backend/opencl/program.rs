//! Turns a program's binary back into kernels.

use std::ffi::CString;
use std::ptr::null_mut;

use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::kernel::{Kernel, create_kernel};
use opencl3::program::{
    CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, Program, link_program, release_program,
};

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
