//! The UCX that the dynamic linker found, and a rank's context in it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::{env, fs, mem, ptr, slice};

use ucx1_sys::*;

use super::devices::Devices;
use super::settings::{self, UcxSetting};
use crate::shm::ForkGeneration;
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

/// Restores a signal's handler if UCX has taken it. UCX warns of a signal that it does not have, so
/// this checks first.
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
    // SAFETY: the call writes only the three numbers.
    unsafe { ucp_get_version(&mut major, &mut minor, &mut release) };
    [major, minor, release]
}

fn has_verbs() -> bool {
    fs::read_dir("/sys/class/infiniband").is_ok_and(|all| all.count() != 0)
}

/// The text that `print` writes to a C stream.
pub fn printed(print: impl FnOnce(*mut FILE)) -> String {
    let (mut text, mut len) = (ptr::null_mut(), 0);
    // SAFETY: the stream's text is valid once it is closed, and is freed after it is copied.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut len);
        if stream.is_null() {
            return String::new();
        }
        print(stream.cast());
        libc::fclose(stream);
        let copy = String::from_utf8_lossy(slice::from_raw_parts(text.cast(), len)).into_owned();
        libc::free(text.cast());
        copy
    }
}

pub struct Library {
    handle: ucp_context_h,
    fork_generation: ForkGeneration,
    /// The devices that this UCX context may use.
    pub devices: Devices,
    pub has_atomics: bool,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    pub fn open(endpoints: usize, force_card: bool) -> Result<Self> {
        let for_data = |devices: &Devices| settings::for_data(version(), has_verbs(), devices);
        // UCX warns of a setting for a transport that it does not use, so it is asked first.
        let first = for_data(&Devices::default());
        let library = Self::configure(endpoints, &first, ucp_feature::UCP_FEATURE_RMA)?;
        // UCX's atomics would have to serve every rank, and over TCP they can abort their target. So
        // they are only for those who ask. The protocols that UCX has had since 1.16 lack atomics on
        // endpoints that report failures.
        let has_atomics =
            force_card && version() < [1, 16, 0] && env::var_os("UCX_PROTO_ENABLE").is_none();
        let mut features = ucp_feature::UCP_FEATURE_RMA;
        if has_atomics {
            features |= ucp_feature::UCP_FEATURE_AMO32 | ucp_feature::UCP_FEATURE_AMO64;
        }
        let settings = for_data(&library.devices);
        let peers = library.devices.peers_to_announce(endpoints);
        if settings == first && !has_atomics && peers == endpoints {
            return Ok(library);
        }
        let mut library = Self::configure(peers, &settings, features)?;
        library.has_atomics = has_atomics;
        Ok(library)
    }

    /// A second context, for [`Keepalive`](super::keepalive::Keepalive).
    pub fn open_for_keepalive(endpoints: usize) -> Result<Self> {
        Self::configure(endpoints, &settings::for_keepalive(version(), has_verbs()), ucp_feature(0))
    }

    /// Makes a UCX context with active messages, wake-ups and `features`.
    fn configure(endpoints: usize, settings: &[UcxSetting], features: ucp_feature) -> Result<Self> {
        let (mut config, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: zeroes are valid parameters, the mask names those that are set, and the
        // configuration is released once, after its last use.
        let status = unsafe {
            check(ucp_config_read(ptr::null(), ptr::null(), &mut config), "read its settings")?;
            for setting in settings {
                let name = CString::new(setting.name_in(version())).unwrap_or_default();
                ucp_config_modify(config, name.as_ptr(), setting.value.as_ptr());
            }
            let fields = ucp_params_field::UCP_PARAM_FIELD_FEATURES
                | ucp_params_field::UCP_PARAM_FIELD_MT_WORKERS_SHARED
                | ucp_params_field::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
            let features = features | ucp_feature::UCP_FEATURE_AM | ucp_feature::UCP_FEATURE_WAKEUP;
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
        // SAFETY: the context is valid, and so is the stream.
        let report = printed(|stream| unsafe { ucp_context_print_info(context, stream) });
        let devices = Devices::of_context(&report);
        Ok(Self {
            handle: context,
            fork_generation: ForkGeneration::current(),
            devices,
            has_atomics: false,
        })
    }

    /// Whether this is a forked child, where any call to UCX would act on the parent's sockets and
    /// registrations.
    pub fn is_inherited(&self) -> bool {
        self.fork_generation.is_inherited()
    }

    /// Names UCX's version, its file and its devices.
    pub fn describe(&self) -> String {
        let [major, minor, release] = version();
        let file = file_of(ucp_get_version as *const c_void).unwrap_or_default();
        format!("UCX {major}.{minor}.{release} from {file}, on {}", self.devices.names())
    }

    pub fn handle(&self) -> ucp_context_h {
        self.handle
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
