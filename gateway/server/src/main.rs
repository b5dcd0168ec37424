//! `pith`, with the plugins that its Cargo features name.

fn main() -> std::process::ExitCode {
    pithmq::Builder::default().run()
}
