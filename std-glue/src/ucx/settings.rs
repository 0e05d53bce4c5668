//! The settings that Standpipe gives UCX.

use std::env;
use std::ffi::CStr;

use super::devices::Devices;

#[derive(PartialEq)]
pub struct UcxSetting {
    /// The name of the setting's variable, after `UCX_`.
    name: &'static str,
    pub value: &'static CStr,
}

impl UcxSetting {
    /// The setting's name for `ucp_config_modify`. Before 1.17 that is without its transport's
    /// prefix.
    pub fn name_in(&self, version: [u32; 3]) -> &str {
        let bare = ["TCP_", "IB_"].iter().find_map(|prefix| self.name.strip_prefix(prefix));
        bare.filter(|_| version < [1, 17, 0]).unwrap_or(self.name)
    }
}

fn is_set(name: &str) -> bool {
    env::var_os(format!("UCX_{name}")).is_some()
}

/// The settings that apply, and whose variables the user has not set.
fn defaults<const N: usize>(table: [(bool, &'static str, &'static CStr); N]) -> Vec<UcxSetting> {
    let chosen = table.into_iter().filter(|&(applies, name, _)| applies && !is_set(name));
    chosen.map(|(_, name, value)| UcxSetting { name, value }).collect()
}

/// Turns off UCX's registration cache. Firehose is the one cache.
fn without_cache(version: [u32; 3], has_verbs: bool) -> Vec<UcxSetting> {
    defaults([
        (version >= [1, 13, 0], "RCACHE_ENABLE", c"n"),
        // Before 1.16 the verbs driver has another cache, whose setting is an error without a
        // device.
        (version < [1, 16, 0] && has_verbs, "IB_REG_METHODS", c"direct"),
    ])
}

/// The settings of the UCX context that carries packets and transfers. `has_verbs` says whether the
/// host has an RDMA device, which UCX opens even if it will not use it.
pub fn for_data(version: [u32; 3], has_verbs: bool, devices: &Devices) -> Vec<UcxSetting> {
    let has_tcp = devices.has_tcp();
    let mut settings = defaults([
        // No rank starts a rendezvous. While one might, UCX 1.22 gives an endpoint that reports
        // failures no zero-copy over TCP.
        (true, "RNDV_THRESH", c"inf"),
        // Otherwise an endpoint that its peer connected first does not cancel its gets when it
        // closes.
        (true, "PROTO_INDIRECT_ID", c"on"),
        // Otherwise only 128 idle endpoints are checked in each 20 s, and a cut link can take
        // minutes.
        (true, "KEEPALIVE_NUM_EPS", c"inf"),
        // Over TCP alone our keepalive does that job, and UCX's would wake the progress thread.
        (has_tcp && devices.registers_nothing(), "KEEPALIVE_INTERVAL", c"inf"),
        // Otherwise a later write, such as a flag or a packet, can reach memory before a put's
        // data.
        (devices.has_card(), "IB_PCI_RELAXED_ORDERING", c"no"),
        // Otherwise the first send to a silent host waits for minutes in `connect`.
        (has_tcp, "TCP_CONN_NB", c"y"),
        // TCP's own puts write to a bare address, even once their endpoint has been closed, so one
        // that was held up would land in memory that has been withdrawn.
        (has_tcp, "TCP_PUT_ENABLE", c"n"),
        // Then a packet of up to a segment is a short message, which TCP writes from where it is. UCX
        // keeps a copy of what the socket does not take, and never a pointer to the user's memory.
        (has_tcp && devices.registers_nothing(), "ZCOPY_THRESH", c"inf"),
        // TCP makes a system call for each segment, and one of this size takes 256 KiB with its
        // headers. The two have to fit each other, so a user who sets one has them both.
        (has_tcp && !is_set("TCP_RX_SEG_SIZE"), "TCP_TX_SEG_SIZE", c"260K"),
        (has_tcp && !is_set("TCP_TX_SEG_SIZE"), "TCP_RX_SEG_SIZE", c"260K"),
    ]);
    settings.extend(without_cache(version, has_verbs));
    settings
}

/// The settings of the UCX context that has the keepalive's connections.
pub fn for_keepalive(version: [u32; 3], has_verbs: bool) -> Vec<UcxSetting> {
    let mut settings = defaults([
        // With UCX's 10 s before the first probe and 2 s between probes, that is 30 s of silence.
        (true, "TCP_KEEPCNT", c"10"),
        // A connection to a silent host fails in 31 s, or in 35 s from Linux 6.5 on.
        (true, "TCP_SYN_CNT", c"4"),
    ]);
    settings.extend(without_cache(version, has_verbs));
    // The user's variables for these are meant for data. Nobody connects to this context's ports.
    let fixed = [
        ("TLS", c"tcp"),
        ("KEEPALIVE_INTERVAL", c"inf"),
        ("TCP_CONN_NB", c"y"),
        ("TCP_PORT_RANGE", c"0"),
        // This is the setting's default. Old versions store `SYN_CNT` in a field that is too short,
        // and over this one.
        ("TCP_TX_MAX_BUFS", c"-1"),
    ];
    settings.extend(fixed.map(|(name, value)| UcxSetting { name, value }));
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(version: [u32; 3], device: &str, name: &str) -> bool {
        let devices = Devices::of_context(&format!("#  resource 0  :  md 0  dev 0  {device}"));
        for_data(version, true, &devices).iter().any(|it| it.name_in(version) == name)
    }

    #[test]
    fn the_verbs_cache_is_off_in_every_version_that_has_it() {
        for minor in 12..=22 {
            assert_eq!(has([1, minor, 1], "rc_verbs/mlx5_0:1", "REG_METHODS"), minor < 16);
        }
    }

    #[test]
    fn relaxed_ordering_is_off_where_a_card_puts() {
        assert!(has([1, 16, 0], "dc_mlx5/mlx5_0:1", "PCI_RELAXED_ORDERING"));
        assert!(has([1, 17, 0], "rc_verbs/rxe0:1", "IB_PCI_RELAXED_ORDERING"));
        assert!(!has([1, 17, 0], "tcp/eth0", "IB_PCI_RELAXED_ORDERING"));
    }
}
