fn main() -> std::process::ExitCode {
    ktune_slurm::cli::main()
}
