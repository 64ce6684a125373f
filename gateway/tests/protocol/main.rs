//! The gateway as a ZooKeeper client sees it: in this process, on `memory:` stores, through sockets.

/// Lists the tests of a module, which need no server.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        pub fn trials() -> Vec<rollkeep_test_servers::Trial> {
            let module = module_path!().trim_start_matches("protocol::");
            let name = |test: &str| format!("{module}::{test}");
            vec![$(rollkeep_test_servers::trial(name(stringify!($test)), [], $test)),+]
        }
    };
}

mod client;
mod generator;
mod running;
mod seed;
mod users;
mod wait;

mod accounts;
mod bounds;
mod comparison;
mod expiry;
mod fuzz;
mod handover;
mod handshake;
mod left_out;
mod order;
mod since_3_8;
mod sizes;
mod sweeps;
mod tls;
mod words;

fn main() -> std::process::ExitCode {
    running::count_panics();
    let trials = [
        comparison::trials(),
        accounts::trials(),
        bounds::trials(),
        expiry::trials(),
        fuzz::trials(),
        handover::trials(),
        handshake::trials(),
        left_out::trials(),
        order::trials(),
        since_3_8::trials(),
        sizes::trials(),
        sweeps::trials(),
        tls::trials(),
        words::trials(),
    ];
    rollkeep_test_servers::run_at_once(4, trials.into_iter().flatten().collect())
}
