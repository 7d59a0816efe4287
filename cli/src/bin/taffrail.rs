fn main() -> std::process::ExitCode {
    taffrail_cli::main(taffrail_cli::Role::Command)
}
