fn main() -> std::process::ExitCode {
    ktune_slurm::main()
}
