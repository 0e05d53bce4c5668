//! What UCX's transports can do. UCX tells which it uses only in the text of its reports.

/// Transports and their devices, each named as in `tcp/eth0`.
#[derive(Default)]
pub struct Devices(Vec<String>);

impl Devices {
    /// The devices that a context may use, from `ucp_context_print_info`.
    pub fn of_context(report: &str) -> Self {
        let resources = report.lines().filter(|line| line.contains(" resource "));
        let names = resources.filter_map(|line| line.split_whitespace().last());
        Self(names.map(str::to_owned).collect())
    }

    /// The devices that an endpoint's lanes use, from `ucp_ep_print_info`.
    pub fn of_endpoint(report: &str) -> Self {
        let name = |line: &str| {
            let resource = line.split_once("lane[")?.1.split_whitespace().nth(1)?;
            Some(resource.split_once(':')?.1.to_owned())
        };
        Self(report.lines().filter_map(name).collect())
    }

    fn has_any(&self, transports: &[&str]) -> bool {
        self.0.iter().any(|name| transports.iter().any(|it| name.starts_with(it)))
    }

    pub fn has_tcp(&self) -> bool {
        self.has_any(&["tcp/"])
    }

    /// Whether a device puts and gets by itself. On the others UCX has the target do it, and aborts
    /// that process if the initiator has died before the answer can be sent.
    pub fn has_card(&self) -> bool {
        self.has_any(&["rc_", "dc_", "ugni_rdma"])
    }

    /// The number of peers to tell UCX of. Past 256 it passes RC over for a transport that scales,
    /// and without DC that is UD, which has no put or get. Connections are made on first use, so RC
    /// serves a job of any size.
    pub fn peers_to_announce(&self, endpoints: usize) -> usize {
        const MOST_FOR_RC: usize = 256;
        if self.has_card() && !self.has_any(&["dc_"]) {
            endpoints.min(MOST_FOR_RC)
        } else {
            endpoints
        }
    }

    /// How many RDMA devices there are. UCX registers memory with each, whichever of its ports and
    /// transports it uses.
    pub fn cards(&self) -> usize {
        let is_verbs =
            |it: &&String| ["rc_", "dc_", "ud_", "srd/"].iter().any(|at| it.starts_with(at));
        let devices = self.0.iter().filter(is_verbs).filter_map(|it| it.split(['/', ':']).nth(1));
        std::collections::BTreeSet::from_iter(devices).len()
    }

    /// Whether traffic makes a worker's descriptor readable. EFA's transports have no events, yet
    /// UCX chooses them, and says that it has armed the worker.
    pub fn signals_traffic(&self) -> bool {
        !self.has_any(&["srd/"])
    }

    /// Whether UCX can send from any memory without pinning it, outside the budget.
    pub fn registers_nothing(&self) -> bool {
        let plain = ["tcp/", "self/", "posix/", "sysv/", "cma/"];
        self.0.iter().all(|name| plain.iter().any(|it| name.starts_with(it)))
    }

    pub fn names(&self) -> String {
        self.0.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_a_card_only_if_one_of_its_own_lanes_has() {
        let over_tcp = "# UCP endpoint\n#\n\
            #   lane[0]:  1:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] rma_bw#0 am am_bw#0 wireup\n";
        let lanes = Devices::of_endpoint(over_tcp);
        assert!(lanes.has_tcp() && !lanes.has_card());
        let over_verbs = "#   lane[1]: 12:rc_verbs/rxe0:1.0 md[4] -> md[4]/ib/sysdev[255] am\n";
        assert!(Devices::of_endpoint(&[over_tcp, over_verbs].concat()).has_card());
    }

    #[test]
    fn a_large_job_keeps_rc_unless_its_card_has_dc() {
        let announced = |names: &[&str], endpoints| {
            Devices(names.iter().map(|&it| it.into()).collect()).peers_to_announce(endpoints)
        };
        assert_eq!(announced(&["rc_verbs/rxe0:1", "ud_verbs/rxe0:1"], 257), 256);
        assert_eq!(announced(&["rc_verbs/rxe0:1", "ud_verbs/rxe0:1"], 16), 16);
        assert_eq!(announced(&["rc_mlx5/mlx5_0:1", "dc_mlx5/mlx5_0:1"], 257), 257);
    }

    #[test]
    fn a_card_counts_once_whatever_its_ports_and_transports() {
        let names = ["tcp/eth0", "rc_mlx5/mlx5_0:1", "ud_mlx5/mlx5_0:2", "dc_mlx5/mlx5_1:1"];
        assert_eq!(Devices(names.map(String::from).into()).cards(), 2);
    }

    #[test]
    fn a_context_that_may_use_efa_cannot_sleep_on_its_worker() {
        let context = |name| Devices::of_context(&format!("#  resource 0  :  md 0  dev 0  {name}"));
        assert!(!context("srd/rdmap0s6:1").signals_traffic());
        assert!(context("rc_mlx5/mlx5_0:1").signals_traffic());
    }
}
