fn main() -> std::process::ExitCode {
    taffrail_broker::launch::main()
}
