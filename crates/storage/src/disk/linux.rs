//! Every call that only Linux has. Each gives `None` elsewhere, or when the portable code is forced,
//! and its caller then does without it.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;

#[derive(Clone, Copy, Debug)]
pub(super) struct Linux {
    pub(super) enabled: bool,
}

/// Evaluates to `Some` of the call's result where the call exists and may be used.
macro_rules! on_linux {
    ($linux:expr, ($($used:expr),*), $call:expr) => {{
        #[cfg(target_os = "linux")]
        return $linux.enabled.then(|| rustix::io::retry_on_intr(|| $call).map_err(io::Error::from));
        #[cfg(not(target_os = "linux"))]
        {
            let _ = ($linux.enabled, $($used),*);
            None
        }
    }};
}

impl Linux {
    pub(super) fn write_vectored(
        self,
        file: &File,
        parts: &[IoSlice<'_>],
        at: u64,
    ) -> Option<io::Result<usize>> {
        on_linux!(self, (file, parts, at), rustix::io::pwritev(file, parts, at))
    }

    pub(super) fn allocate(self, file: &File, size: u64) -> Option<io::Result<()>> {
        on_linux!(
            self,
            (file, size),
            rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)
        )
    }

    pub(super) fn sync_file_system(self, member: &File) -> Option<io::Result<()>> {
        on_linux!(self, (member), rustix::fs::syncfs(member))
    }

    pub(super) fn drop_cached_pages(self, file: &File) -> Option<io::Result<()>> {
        on_linux!(self, (file), rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed))
    }

    pub(super) fn send_file(
        self,
        file: &File,
        to: BorrowedFd<'_>,
        at: u64,
        len: usize,
    ) -> Option<io::Result<usize>> {
        on_linux!(self, (file, to, at, len), rustix::fs::sendfile(to, file, Some(&mut { at }), len))
    }
}

/// Gives the heap's free pages back to the system. glibc does so by itself only for those at its end.
/// This is no I/O and needs no fallback, so it is never forced off.
#[allow(unsafe_code)]
pub(crate) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            // It takes the allocator's own locks, and touches no memory that is in use.
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
