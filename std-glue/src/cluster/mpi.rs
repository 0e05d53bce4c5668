//! Finds an MPI library in this process, with which a rank shares its connection to the launcher.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::{mem, ptr};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mpi {
    Absent,
    Loaded,
    /// `MPI_Init` has been called. `MPI_Finalize` may have been too.
    Initialized,
}

impl Mpi {
    /// Finds MPI's state. Each loaded object is asked, as Python keeps its modules out of the
    /// global scope.
    pub fn find() -> Self {
        loaded_objects().iter().map(|name| Self::in_object(name)).max().unwrap_or(Self::Absent)
    }

    fn in_object(name: &CStr) -> Self {
        // The program has an empty name here, and none for `dlopen`.
        let name = if name.is_empty() { ptr::null() } else { name.as_ptr() };
        // SAFETY: nothing is loaded anew, and the handle keeps the object for the call. MPI gives
        // the function this signature, and allows it at any time and on any thread.
        unsafe {
            let object = libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if object.is_null() {
                return Self::Absent;
            }
            let query: Option<unsafe extern "C" fn(*mut c_int) -> c_int> =
                mem::transmute(libc::dlsym(object, c"PMPI_Initialized".as_ptr()));
            let mut flag = 0;
            let status = query.map(|query| query(&mut flag));
            libc::dlclose(object);
            status
                .map_or(Self::Absent, |_| if flag == 0 { Self::Loaded } else { Self::Initialized })
        }
    }
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that is loaded, and `all` is the list below.
        unsafe {
            let name = (*info).dlpi_name;
            let name = if name.is_null() { c"" } else { CStr::from_ptr(name) };
            (*all.cast::<Vec<CString>>()).push(name.into());
        }
        0
    }
    let mut all = Vec::<CString>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}
