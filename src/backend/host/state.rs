//! Finds out whether a host kernel can change its process's state. Also saves and restores the
//! floating-point mode, which any code can change.

use std::ffi::c_int;

use elf::ElfBytes;
use elf::abi::{SHF_WRITE, STB_WEAK, STT_OBJECT, STT_TLS};
use elf::endian::AnyEndian;

/// Whether it has no static variable and no constructor, and calls no library.
pub fn is_stateless(image: &[u8]) -> Option<bool> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(image).ok()?;
    let sections = file.section_headers()?;
    let (symbols, names) = file.symbol_table().ok()??;
    for symbol in symbols.iter().filter(|symbol| symbol.st_name != 0) {
        // The C runtime adds a few weak imports, one flag and one constructor to every library.
        let is_import = symbol.is_undefined() && symbol.st_bind() != STB_WEAK;
        let is_variable = matches!(symbol.st_symtype(), STT_OBJECT | STT_TLS)
            && symbol.st_size > 0
            && !names.get(symbol.st_name as usize).ok()?.starts_with("completed.")
            && sections.get(symbol.st_shndx.into()).ok()?.sh_flags & u64::from(SHF_WRITE) != 0;
        if is_import || is_variable {
            return Some(false);
        }
    }
    let constructors = file.section_header_by_name(".init_array").ok()?;
    Some(constructors.is_none_or(|section| section.sh_size <= size_of::<usize>() as u64))
}

/// C's `fenv_t`, with room for any processor's.
#[repr(C)]
pub struct FloatMode([u64; 16]);

unsafe extern "C" {
    fn fegetenv(mode: *mut FloatMode) -> c_int;
    fn fesetenv(mode: *const FloatMode) -> c_int;
}

impl FloatMode {
    pub fn current() -> Self {
        let mut mode = Self([0; 16]);
        // SAFETY: the structure is larger than `fenv_t`.
        unsafe { fegetenv(&raw mut mode) };
        mode
    }

    pub fn set(&self) {
        // SAFETY: `fegetenv` filled it. Our own code computes only after the usual mode is back.
        unsafe { fesetenv(self) };
    }
}
