//! What the tests do to processes on Windows.

use std::fs::File;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::time::Duration;

use rdmem::Queue;
use windows_sys::Wdk::System::SystemInformation::NtQuerySystemInformation;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0};
use windows_sys::Win32::Storage::FileSystem::PIPE_ACCESS_DUPLEX;
use windows_sys::Win32::System::Diagnostics::Debug::{CONTEXT, GetThreadContext};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEMORY_BASIC_INFORMATION, VirtualQuery};
use windows_sys::Win32::System::Pipes::CreateNamedPipeW;
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, GetThreadTimes, OpenThread, ResumeThread, SuspendThread, THREAD_ALL_ACCESS,
    WaitForSingleObject,
};

use super::Other;

pub(super) type Socket = File;

/// # Safety
///
/// The handle is new, unless it stands for a failure.
unsafe fn owned(handle: HANDLE) -> Option<OwnedHandle> {
    // SAFETY: the caller's duty.
    let own = || unsafe { OwnedHandle::from_raw_handle(handle) };
    (!handle.is_null() && handle != INVALID_HANDLE_VALUE).then(own)
}

/// A pipe that waits for one client, and its name. `flags` are added to its mode of opening.
pub fn named_pipe(flags: u32, buffer_bytes: u32) -> (File, String) {
    let name = format!(r"\\.\pipe\rdmem-test-{}-{}", std::process::id(), fastrand::u64(..));
    let (wide, flags) =
        (Vec::from_iter(name.encode_utf16().chain([0])), PIPE_ACCESS_DUPLEX | flags);
    let none = std::ptr::null();
    // SAFETY: the name ends in a zero, and the handle is new.
    let pipe = unsafe {
        owned(CreateNamedPipeW(wide.as_ptr(), flags, 0, 1, buffer_bytes, buffer_bytes, 0, none))
    };
    (pipe.unwrap().into(), name)
}

pub(super) fn socket_pair() -> (Socket, File) {
    let (ours, name) = named_pipe(0, 1 << 20);
    (ours, File::options().read(true).write(true).open(name).unwrap())
}

pub(super) fn standard_input() -> Socket {
    std::io::stdin().as_handle().try_clone_to_owned().unwrap().into()
}

impl Other {
    fn threads(&self) -> Vec<OwnedHandle> {
        let mut entry =
            THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
        let mut threads = Vec::new();
        // SAFETY: the entry states its length, and the handles are new.
        unsafe {
            let all = owned(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0)).unwrap();
            let mut found = Thread32First(all.as_raw_handle(), &mut entry);
            while found != 0 {
                if entry.th32OwnerProcessID == self.child.as_ref().unwrap().id() {
                    threads.extend(owned(OpenThread(THREAD_ALL_ACCESS, 0, entry.th32ThreadID)));
                }
                found = Thread32Next(all.as_raw_handle(), &mut entry);
            }
        }
        assert!(!threads.is_empty());
        threads
    }

    /// Stops the process, and waits until it has stopped.
    pub fn stop(&self) {
        #[repr(align(16))]
        struct Aligned(CONTEXT);
        const CONTROL_REGISTERS: u32 = 0x10_0001;
        for thread in self.threads() {
            let mut context =
                Aligned(CONTEXT { ContextFlags: CONTROL_REGISTERS, ..Default::default() });
            // SAFETY: the handle is open and the record is aligned. Its registers can be read only
            // once a thread has stopped.
            unsafe {
                SuspendThread(thread.as_raw_handle());
                GetThreadContext(thread.as_raw_handle(), &mut context.0);
            }
        }
    }

    /// Lets a stopped process go on.
    pub fn resume(&self) {
        // SAFETY: the handles are open.
        self.threads().iter().for_each(|it| _ = unsafe { ResumeThread(it.as_raw_handle()) });
    }
}

/// The number of handles that this process has open. Wine's `GetProcessHandleCount` is always 0.
pub fn open_descriptors() -> usize {
    const EXTENDED_HANDLE_INFORMATION: i32 = 64;
    // A count and a spare word, then five words for each handle, of which the second is its process.
    let mut words = vec![0usize; 1 << 22];
    let (list, bytes) = (words.as_mut_ptr().cast(), size_of_val(&*words) as u32);
    // SAFETY: the length is the list's.
    let status =
        unsafe { NtQuerySystemInformation(EXTENDED_HANDLE_INFORMATION, list, bytes, &mut 0) };
    assert_eq!(status, 0);
    let handles = words[2..].chunks(5).take(words[0]);
    handles.filter(|handle| handle[1] == std::process::id() as usize).count()
}

/// The processor time that this thread has used.
pub fn cpu_time() -> Duration {
    let [mut made, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: each pointer is to a local.
    let found = unsafe {
        GetThreadTimes(GetCurrentThread(), &mut made, &mut ended, &mut kernel, &mut user)
    };
    assert_ne!(found, 0);
    let ticks = |it: FILETIME| u64::from(it.dwHighDateTime) << 32 | u64::from(it.dwLowDateTime);
    Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
}

/// Sleeps as the user's own loop would after `arm`. False means that nothing ended the sleep.
pub fn sleep_on(queue: &Queue, limit: Duration) -> bool {
    let event = queue.wait_handle().unwrap().0 as HANDLE;
    // SAFETY: the queue keeps the handle open.
    unsafe { WaitForSingleObject(event, limit.as_millis() as u32) == WAIT_OBJECT_0 }
}

/// Whether a touch of this byte would succeed.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn is_readable(byte: *const u8) -> bool {
    let mut run = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: any address may be asked about, and the length is the record's.
    unsafe { VirtualQuery(byte.cast(), &mut run, size_of_val(&run)) };
    run.State == MEM_COMMIT
}

pub(super) fn sleeps_so_far() -> Option<u64> {
    None
}
