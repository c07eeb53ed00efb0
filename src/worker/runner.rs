//! The loop of a worker process.

pub fn serve() -> std::io::Result<()> {
    Err(std::io::Error::other("the worker is not built yet"))
}
