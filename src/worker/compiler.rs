//! The loop of a process in the compiler pool.

use std::io;

use super::Channel;
use crate::backend::build::{BuildError, Builder};
use crate::protocol::child::{BuildRequest, FromCompiler, Setup};

/// Answers the agent's requests until it closes the socket.
pub fn serve() -> io::Result<()> {
    let mut channel = Channel::of_stdin()?;
    let Some(setup) = channel.receive::<Setup>()? else { return Ok(()) };
    keep_freed_memory();
    let mut builder = start(&setup);
    while let Some(request) = channel.receive::<BuildRequest>()? {
        let builder = match &mut builder {
            Ok(builder) => builder,
            Err(error) => {
                channel.send(&FromCompiler::Unable(error.to_string()))?;
                continue;
            }
        };
        let answer = answer(builder, &request);
        for warning in builder.take_warnings() {
            channel.send(&FromCompiler::Warning(warning))?;
        }
        let files = builder.take_files_read();
        if !files.is_empty() {
            channel.send(&FromCompiler::FilesRead(files))?;
        }
        channel.send(&answer)?;
        builder.tidy();
    }
    Ok(())
}

/// NVRTC frees and takes back tens of megabytes in each compilation. Giving them to the system in
/// between only buys page faults.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these set limits of the allocator, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

fn start(setup: &Setup) -> Result<Builder, BuildError> {
    let spec = &setup.spec;
    let mut builder =
        Builder::new(spec.backend, spec.sources.clone(), &setup.source_dir, &setup.scratch_dir)?;
    if let Some(directory) = &setup.cache_dir {
        builder.use_cache(directory, setup.cache_bytes);
    }
    builder.watch_embedded(spec.embedded_files().iter().map(|file| file.name.clone().into()));
    builder.enter_sources()?;
    Ok(builder)
}

fn answer(builder: &mut Builder, request: &BuildRequest) -> FromCompiler {
    match builder.build(&request.recipe, &request.target) {
        Ok((artifact, cached)) => match artifact.write(&request.destination) {
            Ok(binary) => FromCompiler::Built { binary, cached },
            Err(error) => FromCompiler::Unable(format!(
                "cannot write {}: {error}; set TMPDIR to a directory with room",
                request.destination.display()
            )),
        },
        Err(BuildError::Rejected { log, lasting }) => FromCompiler::Rejected { log, lasting },
        Err(BuildError::Unable(why)) => FromCompiler::Unable(why),
    }
}
