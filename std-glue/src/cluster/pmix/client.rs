//! The system's PMIx library, loaded at run time. The declarations follow `pmix.h` and
//! `pmix_common.h`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::thread::with_foreign_threads;
use crate::{JobError, Result};

pub type Status = c_int;
pub const SUCCESS: Status = 0;
/// The status of a call that is complete already, and so has no callback.
const OPERATION_SUCCEEDED: Status = -157;
/// The rank that has the facts about the whole job.
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: ByteObject,
    /// These two members give the union the size and alignment of the members that are left out.
    widest: [usize; 3],
    uint64: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ByteObject {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type OnDone = unsafe extern "C" fn(Status, *mut c_void);
type OnValue = unsafe extern "C" fn(Status, *const Value, *mut c_void);

#[derive(Clone, Copy)]
struct Functions {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, OnDone, *mut c_void) -> Status,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        OnValue,
        *mut c_void,
    ) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    version: unsafe extern "C" fn() -> *const c_char,
}

/// What the store has for a key.
pub enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

/// What the library borrows until its callback, which may come after we have stopped waiting.
struct Pending<A, T> {
    arguments: A,
    answer: Sender<T>,
}

type Fence = Pending<Info, Status>;
type Get = Pending<(Proc, CString), Result<Found, Status>>;

#[derive(Clone, Copy)]
pub struct Client {
    functions: Functions,
    own: Proc,
}

impl Functions {
    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the library is made to be loaded, and each field has its header's signature. It is
        // never unloaded, as its thread may run on. Its plug-ins may need its symbols to be global.
        unsafe {
            let library = ManuallyDrop::new(Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get_nb")?,
                error_string: *library.get(b"PMIx_Error_string")?,
                version: *library.get(b"PMIx_Get_version")?,
            })
        }
    }
}

impl Client {
    pub fn connect(library: &Path) -> Result<Self> {
        let functions = Functions::load(library).map_err(|error| {
            JobError::Join(format!(
                "the launcher speaks PMIx, but its library does not load \
                 (STANDPIPE_PMIX_LIBRARY, LD_LIBRARY_PATH): {error}"
            ))
        })?;
        let mut client = Self { functions, own: Proc { namespace: [0; _], rank: 0 } };
        // SAFETY: the call fills in a `Proc`, and takes null for no directives.
        let init = || unsafe { (client.functions.init)(&mut client.own, ptr::null_mut(), 0) };
        let status = with_foreign_threads(init);
        client.check("PMIx_Init", status).map(|()| client)
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    pub fn version(&self) -> String {
        // SAFETY: the call gives a static string.
        unsafe { CStr::from_ptr((self.functions.version)()) }.to_string_lossy().into()
    }

    pub fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.error(call, status)) }
    }

    pub fn error(&self, call: &str, status: Status) -> JobError {
        // SAFETY: the call gives a static string for any number.
        let name = unsafe { CStr::from_ptr((self.functions.error_string)(status)) };
        JobError::Join(format!("{call} failed: {} ({status})", name.to_string_lossy()))
    }

    /// Hands bytes to the launcher, for any rank to get.
    pub fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let bytes = ByteObject { start: bytes.as_ptr(), len: bytes.len() };
        let mut value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the call copies the key and the bytes before it returns.
        let status = unsafe { (self.functions.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
        self.check("PMIx_Put", status)?;
        // SAFETY: the library is initialised.
        self.check("PMIx_Commit", unsafe { (self.functions.commit)() })
    }

    /// Starts a barrier of the whole job. If it `collects`, it brings what was published to every
    /// host. Otherwise a host fetches that when one of its ranks asks.
    pub fn fence(&self, collects: bool) -> Receiver<Status> {
        const COLLECT_DATA: &[u8] = b"pmix.collect";
        let value = Value { kind: BOOL, data: Data { flag: collects } };
        let mut collect = Info { key: [0; _], flags: 0, value };
        collect.key[..COLLECT_DATA.len()].copy_from_slice(COLLECT_DATA);
        let (answer, receiver) = channel();
        let pending = Box::into_raw(Box::new(Fence { arguments: collect, answer }));
        // SAFETY: the box lives until `fenced`, which the library calls if and only if it gives
        // `SUCCESS`. No list of ranks means all.
        unsafe {
            let info = &raw const (*pending).arguments;
            match (self.functions.fence)(ptr::null(), 0, info, 1, fenced, pending.cast()) {
                SUCCESS => {}
                OPERATION_SUCCEEDED => fenced(SUCCESS, pending.cast()),
                status => fenced(status, pending.cast()),
            }
        }
        receiver
    }

    /// Starts to fetch a value. The answer waits until the rank has published it.
    pub fn get(&self, rank: u32, key: &CStr) -> Receiver<Result<Found, Status>> {
        let (answer, receiver) = channel();
        let arguments = (Proc { rank, ..self.own }, key.into());
        let pending = Box::into_raw(Box::new(Get { arguments, answer }));
        // SAFETY: the box lives until `got`, which the library calls if and only if it gives
        // `SUCCESS`.
        unsafe {
            let (from, key) = (&raw const (*pending).arguments.0, (*pending).arguments.1.as_ptr());
            match (self.functions.get)(from, key, ptr::null(), 0, got, pending.cast()) {
                SUCCESS => {}
                status => got(status, ptr::null(), pending.cast()),
            }
        }
        receiver
    }

    pub fn finalize(self) {
        // SAFETY: the call matches the one `PMIx_Init`, and takes null for no directives.
        unsafe { (self.functions.finalize)(ptr::null(), 0) };
    }
}

unsafe extern "C" fn fenced(status: Status, pending: *mut c_void) {
    // SAFETY: `fence` gave up this box for this one call.
    let pending = unsafe { Box::from_raw(pending.cast::<Fence>()) };
    let _ = pending.answer.send(status);
}

unsafe extern "C" fn got(status: Status, value: *const Value, pending: *mut c_void) {
    // SAFETY: `get` gave up this box for this one call.
    let pending = unsafe { Box::from_raw(pending.cast::<Get>()) };
    // SAFETY: on success the library lends the value for this call, and its kind names its member.
    let found = (status == SUCCESS).then(|| unsafe {
        match value.as_ref().map(|it| (it.kind, &it.data)) {
            Some((UINT32, data)) => Found::Number(data.uint32),
            Some((BYTE_OBJECT, data)) if data.bytes.start.is_null() => Found::Bytes(Vec::new()),
            Some((BYTE_OBJECT, data)) => {
                Found::Bytes(slice::from_raw_parts(data.bytes.start, data.bytes.len).into())
            }
            _ => Found::Other,
        }
    });
    let _ = pending.answer.send(found.ok_or(status));
}
