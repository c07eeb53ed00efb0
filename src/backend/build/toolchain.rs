//! Finds the compiler of each back end.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::BuildError;
use super::host::HostCompiler;
use super::nvrtc::Nvrtc;
use crate::backend::opencl;
use crate::spec::{BackendKind, Digest, Spec};

pub enum Toolchain {
    Nvrtc(&'static Nvrtc),
    Host(HostCompiler),
    /// The compiler is part of the device's driver, which only child processes open.
    OpenCl,
}

/// What a compiler adds to a source and its options.
pub struct Surroundings {
    /// Changes with the compiler and with what `-march=native` means.
    pub identity: Digest,
    pub include_dirs: Vec<PathBuf>,
    pub implied_options: Vec<String>,
}

impl Default for Surroundings {
    fn default() -> Self {
        Self { identity: Digest([0; 32]), include_dirs: Vec::new(), implied_options: Vec::new() }
    }
}

/// The name and version of what would compile the spec on this node.
pub fn toolchain(spec: &Spec) -> Result<Vec<(String, String)>, BuildError> {
    if spec.backend == BackendKind::Command {
        return Ok(Vec::new());
    }
    Ok(match Toolchain::find(spec.backend)? {
        Toolchain::Nvrtc(nvrtc) => vec![("NVRTC".into(), nvrtc.version())],
        Toolchain::Host(compiler) => vec![(compiler.role().into(), compiler.version()?)],
        Toolchain::OpenCl => {
            opencl::find_loader().map_err(BuildError::Unable)?;
            Vec::new()
        }
    })
}

impl Toolchain {
    pub fn find(backend: BackendKind) -> Result<Self, BuildError> {
        match backend {
            BackendKind::Cuda => Nvrtc::get().map(Self::Nvrtc),
            BackendKind::OpenCl => Ok(Self::OpenCl),
            BackendKind::C => HostCompiler::for_c().map(Self::Host),
            BackendKind::Cpp => HostCompiler::for_cpp().map(Self::Host),
            BackendKind::NvccHost => HostCompiler::for_cuda().map(Self::Host),
            BackendKind::Command => {
                Err(BuildError::Unable("a command has no kernel to compile".into()))
            }
        }
    }

    /// What the environment adds to every compilation. It is the same on unlike processors.
    pub fn settings(&self) -> Digest {
        match self {
            Self::Nvrtc(_) => Digest::of(&()),
            Self::Host(compiler) => compiler.settings(),
            Self::OpenCl => super::opencl::surroundings().identity,
        }
    }

    /// Whether the file came with the system or with NVRTC.
    pub fn installs(&self, path: &Path) -> bool {
        let of_nvrtc = if let Self::Nvrtc(nvrtc) = self { &nvrtc.include_dirs[..] } else { &[] };
        let of_system = ["/usr/include", "/usr/lib", "/usr/lib64", "/lib", "/lib64"].map(Path::new);
        of_nvrtc.iter().map(PathBuf::as_path).chain(of_system).any(|root| path.starts_with(root))
    }

    /// The files that these options make the linker read, and the loader load.
    pub fn libraries(&self, options: &[String], root: &Path) -> Vec<PathBuf> {
        match self {
            Self::Host(compiler) => compiler.libraries(options, root),
            Self::Nvrtc(_) | Self::OpenCl => Vec::new(),
        }
    }

    /// None if the compiler will not say.
    pub fn surroundings(&self, options: &[String], root: &Path) -> Option<Surroundings> {
        match self {
            Self::Nvrtc(nvrtc) => Some(nvrtc.surroundings()),
            Self::Host(compiler) => compiler.surroundings(options, root),
            Self::OpenCl => Some(super::opencl::surroundings()),
        }
    }
}

/// Tells builds of a program apart without reading all of it: the build id is near the start.
pub fn identify_program(path: &Path) -> Digest {
    let identify = || {
        let file = std::fs::File::open(path).ok()?;
        let (length, mut start) = (file.metadata().ok()?.len(), Vec::new());
        file.take(64 << 10).read_to_end(&mut start).ok()?;
        Some((length, Digest::of_bytes(&start)))
    };
    Digest::of(&identify())
}
