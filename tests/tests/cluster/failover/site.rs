//! Three NATS servers whose routes can be cut, and a gateway beside each.

use pith_tests::prelude::*;

pub const SIZE: usize = 3;
pub const LOG: &str = "PITH_LOG";
pub const STATE: &str = "PITH_STATE";

pub struct Site {
    pub gateways: Vec<Gateway>,
    pub nats: Nats,
    /// `routes[from][to]`. Only those to an earlier server lead anywhere.
    routes: [[Line; SIZE]; SIZE],
}

impl Site {
    pub fn start() -> Self {
        let routes: [[Line; SIZE]; SIZE] = Default::default();
        let nats = Nats::routed(SIZE, |ports, from| {
            let urls: Vec<_> = (0..SIZE)
                .filter(|&to| to != from)
                .map(|to| {
                    // Of two that dial each other, both routes may be closed as duplicates.
                    if to < from {
                        routes[from][to].join(ports[to]);
                    }
                    format!("nats://{}", routes[from][to].address)
                })
                .collect();
            // Servers also dial what they hear of from others, which would go round the lines.
            let nowhere = routes[from][from].address;
            format!("routes: {urls:?}\nadvertise: \"{nowhere}\"")
        });
        let start = |index: usize| {
            // It learns of the other servers from this one.
            let url = nats.servers[index].url();
            let builder = Gateway::builder().args(&["--cluster", &url]);
            builder.on_fixed_ports().start()
        };
        Self {
            gateways: (0..SIZE).map(start).collect(),
            nats,
            routes,
        }
    }

    /// While a server is cut off, its clients still reach it, and nobody is told.
    pub fn cut_off(&self, server: usize, is_cut: bool) {
        for other in 0..SIZE {
            self.routes[server][other].stall(is_cut);
            self.routes[other][server].stall(is_cut);
        }
    }
}
