//! The UCX that the dynamic linker found, and a rank's context in it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::{env, mem, ptr, slice};

use ucx1_sys::*;

use crate::shm::Birthplace;
use crate::{JobError, Result};

/// Loading UCX takes SIGHUP, and before 1.14 the fault signals too. This runs after its constructor
/// and before `main`, so Rust's own handlers are installed as they are without it.
#[used]
#[unsafe(link_section = ".init_array")]
static GIVE_SIGNALS_BACK: extern "C" fn() = {
    extern "C" fn give_back() {
        let faults = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];
        let kinds = [("UCX_DEBUG_SIGNO", &[libc::SIGHUP][..]), ("UCX_HANDLE_ERRORS", &faults)];
        let unasked = kinds.into_iter().filter(|(setting, _)| env::var_os(setting).is_none());
        unasked.flat_map(|(_, signals)| signals).for_each(|&signal| take_from_ucx(signal));
    }
    give_back
};

/// UCX warns of a signal that it does not have, so this looks first.
fn take_from_ucx(signal: c_int) {
    // SAFETY: zeroes are a valid record. The function, which is in `libucs`, takes a signal.
    unsafe {
        let restore = libc::dlsym(libc::RTLD_DEFAULT, c"ucs_debug_disable_signal".as_ptr());
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        let file = file_of(ptr::without_provenance(action.sa_sigaction));
        if file.is_some() && file == file_of(restore) {
            mem::transmute::<*mut c_void, extern "C" fn(c_int)>(restore)(signal);
        }
    }
}

/// The loaded file that has this address.
fn file_of(address: *const c_void) -> Option<String> {
    // SAFETY: zeroes are a valid record, and the name that fills it lasts while its file is loaded.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned())
    }
}

pub fn check(status: ucs_status_t, action: &str) -> Result<()> {
    if status == ucs_status_t::UCS_OK {
        return Ok(());
    }
    Err(JobError::Join(format!("UCX cannot {action}: {status:?}")))
}

/// The major, minor and release numbers.
pub fn version() -> [u32; 3] {
    let [mut major, mut minor, mut release] = [0; 3];
    // SAFETY: it writes the three.
    unsafe { ucp_get_version(&mut major, &mut minor, &mut release) };
    [major, minor, release]
}

pub struct Library {
    handle: ucp_context_h,
    birthplace: Birthplace,
    /// Each transport and device that it may use, such as `tcp/eth0`.
    devices: Vec<String>,
    pub has_atomics: bool,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    pub fn open(endpoints: usize, force_card: bool) -> Result<Self> {
        // UCX warns of a setting for a transport that it does not use, so it is asked first.
        let library = Self::configure(endpoints, false, false)?;
        let has_tcp = library.devices.iter().any(|device| device.starts_with("tcp/"));
        // The protocols that UCX has had since 1.16 lack atomics on endpoints that report failures.
        let has_old_protocols = version() < [1, 16, 0] && env::var_os("UCX_PROTO_ENABLE").is_none();
        let has_atomics = has_old_protocols && (force_card || library.has_card());
        if has_tcp || has_atomics {
            return Self::configure(endpoints, has_tcp, has_atomics);
        }
        Ok(library)
    }

    fn configure(endpoints: usize, has_tcp: bool, has_atomics: bool) -> Result<Self> {
        // Ours is the one cache of registrations, and without its own UCX installs no memory hooks.
        // Before 1.14 the verbs driver has another, whose setting is an error without a device.
        let has_verbs =
            std::fs::read_dir("/sys/class/infiniband").is_ok_and(|all| all.count() != 0);
        let [nonblocking, own_puts, sent, received] = match version() < [1, 17, 0] {
            true => [c"CONN_NB", c"PUT_ENABLE", c"TX_SEG_SIZE", c"RX_SEG_SIZE"],
            false => [c"TCP_CONN_NB", c"TCP_PUT_ENABLE", c"TCP_TX_SEG_SIZE", c"TCP_RX_SEG_SIZE"],
        };
        let defaults = [
            (version() >= [1, 13, 0], "UCX_RCACHE_ENABLE", c"RCACHE_ENABLE", c"n"),
            (version() < [1, 14, 0] && has_verbs, "UCX_IB_REG_METHODS", c"REG_METHODS", c"direct"),
            // No rank starts a rendezvous. While one might, UCX 1.22 gives an endpoint that reports
            // failures no zero-copy over TCP.
            (true, "UCX_RNDV_THRESH", c"RNDV_THRESH", c"inf"),
            // Or an endpoint that its peer connected first does not cancel its gets when it closes.
            (true, "UCX_PROTO_INDIRECT_ID", c"PROTO_INDIRECT_ID", c"on"),
            // Or the first send to a silent host waits for minutes in `connect`.
            (has_tcp, "UCX_TCP_CONN_NB", nonblocking, c"y"),
            // TCP's own puts write to a bare address, even once their endpoint has been closed, so
            // one that was held up would land in memory that has been withdrawn.
            (has_tcp, "UCX_TCP_PUT_ENABLE", own_puts, c"n"),
            // TCP makes a system call for each segment, and one of this size takes 256 KiB with
            // its headers. The two have to fit each other, so a user who sets one has them both.
            (
                has_tcp && env::var_os("UCX_TCP_RX_SEG_SIZE").is_none(),
                "UCX_TCP_TX_SEG_SIZE",
                sent,
                c"260K",
            ),
            (
                has_tcp && env::var_os("UCX_TCP_TX_SEG_SIZE").is_none(),
                "UCX_TCP_RX_SEG_SIZE",
                received,
                c"260K",
            ),
        ];
        let (mut config, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: zeroes are valid parameters, the mask names those that are set, and the
        // configuration is released once, after its last use.
        let status = unsafe {
            check(ucp_config_read(ptr::null(), ptr::null(), &mut config), "read its settings")?;
            for (applies, variable, name, value) in defaults {
                if applies && env::var_os(variable).is_none() {
                    ucp_config_modify(config, name.as_ptr(), value.as_ptr());
                }
            }
            let fields = ucp_params_field::UCP_PARAM_FIELD_FEATURES
                | ucp_params_field::UCP_PARAM_FIELD_MT_WORKERS_SHARED
                | ucp_params_field::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
            let mut features = ucp_feature::UCP_FEATURE_AM
                | ucp_feature::UCP_FEATURE_RMA
                | ucp_feature::UCP_FEATURE_WAKEUP;
            if has_atomics {
                features |= ucp_feature::UCP_FEATURE_AMO32 | ucp_feature::UCP_FEATURE_AMO64;
            }
            let params = ucp_params {
                field_mask: fields.0.into(),
                features: features.0.into(),
                mt_workers_shared: 1,
                estimated_num_eps: endpoints as _,
                ..mem::zeroed()
            };
            let status = ucp_init_version(1, 12, &params, config, &mut context);
            ucp_config_release(config);
            status
        };
        check(status, "start (see UCX_TLS and UCX_NET_DEVICES)")?;
        let mut library =
            Self { handle: context, birthplace: Birthplace::here(), devices: vec![], has_atomics };
        library.devices = library.ask_for_devices();
        Ok(library)
    }

    /// In a forked child, where any call would act on the parent's sockets and registrations.
    pub fn is_inherited(&self) -> bool {
        self.birthplace.is_an_ancestor()
    }

    /// Whether a device puts and gets by itself. On the others UCX has the target do it, and aborts
    /// that process if the initiator has died before the answer can be sent.
    pub fn has_card(&self) -> bool {
        let is_card =
            |device: &String| ["rc_", "dc_", "ugni_rdma"].iter().any(|it| device.starts_with(it));
        self.devices.iter().any(is_card)
    }

    /// Whether UCX can send from any memory without pinning it, outside the budget.
    pub fn registers_nothing(&self) -> bool {
        let plain = ["tcp/", "self/", "posix/", "sysv/", "cma/"];
        self.devices.iter().all(|device| plain.iter().any(|it| device.starts_with(it)))
    }

    /// Its version, file and devices.
    pub fn describe(&self) -> String {
        let [major, minor, release] = version();
        let file = file_of(ucp_get_version as *const c_void).unwrap_or_default();
        format!("UCX {major}.{minor}.{release} from {file}, on {}", self.devices.join(" "))
    }

    pub fn handle(&self) -> ucp_context_h {
        self.handle
    }

    fn ask_for_devices(&self) -> Vec<String> {
        let (mut text, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the stream's text is valid once it is closed, and is freed after it is copied.
        let report = unsafe {
            let stream = libc::open_memstream(&mut text, &mut len);
            if stream.is_null() {
                return Vec::new();
            }
            ucp_context_print_info(self.handle, stream.cast());
            libc::fclose(stream);
            let report =
                String::from_utf8_lossy(slice::from_raw_parts(text.cast(), len)).into_owned();
            libc::free(text.cast());
            report
        };
        let resources = report.lines().filter(|line| line.contains(" resource "));
        resources.filter_map(|line| line.split_whitespace().last()).map(str::to_owned).collect()
    }

    /// Registers memory, for every access whatever is asked.
    ///
    /// # Safety
    /// The range is mapped.
    pub unsafe fn map(&self, address: usize, len: usize) -> Result<ucp_mem_h, ucs_status_t> {
        let fields = ucp_mem_map_params_field::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | ucp_mem_map_params_field::UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        let mut memory = ptr::null_mut();
        // SAFETY: zeroes are valid parameters, and the mask names those that are set.
        let status = unsafe {
            let params = ucp_mem_map_params {
                field_mask: fields.0.into(),
                address: ptr::with_exposed_provenance_mut(address),
                length: len as _,
                ..mem::zeroed()
            };
            ucp_mem_map(self.handle, &params, &mut memory)
        };
        if status == ucs_status_t::UCS_OK { Ok(memory) } else { Err(status) }
    }

    /// # Safety
    /// The handle came from [`Library::map`], and is not used again.
    pub unsafe fn unmap(&self, memory: ucp_mem_h) {
        if !self.is_inherited() {
            // SAFETY: by the caller's promise. Nothing can be done about a failure.
            unsafe { ucp_mem_unmap(self.handle, memory) };
        }
    }

    /// Packs the key of registered memory, and says how long it is, if it fits.
    ///
    /// # Safety
    /// The handle came from [`Library::map`], and has not been unmapped.
    pub unsafe fn pack(&self, memory: ucp_mem_h, into: &mut [u8]) -> Result<usize, ucs_status_t> {
        let (mut packed, mut len) = (ptr::null_mut(), 0);
        // SAFETY: by the caller's promise; the buffer is valid for `len` until it is released.
        unsafe {
            match ucp_rkey_pack(self.handle, memory, &mut packed, &mut len) {
                ucs_status_t::UCS_OK => {}
                status => return Err(status),
            }
            let key = slice::from_raw_parts(packed.cast(), len as usize);
            let copied = into.get_mut(..key.len()).map(|room| room.copy_from_slice(key));
            ucp_rkey_buffer_release(packed);
            copied.map(|()| len as usize).ok_or(ucs_status_t::UCS_ERR_BUFFER_TOO_SMALL)
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: every worker and registration keeps the library alive.
            unsafe { ucp_cleanup(self.handle) }
        }
    }
}
