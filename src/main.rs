fn main() -> std::process::ExitCode {
    selection_executor::cli::main()
}
