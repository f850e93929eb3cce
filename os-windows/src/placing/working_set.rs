//! Asks the system on which nodes pages lie.
#![expect(unsafe_code)]

use windows_sys::Win32::System::ProcessStatus::{
    K32QueryWorkingSetEx, PSAPI_WORKING_SET_EX_INFORMATION,
};

use crate::os::{Called, THIS_PROCESS, check};

/// Gives the node of each page of a range that is in the working set.
pub(super) fn each_page(
    start: *mut u8,
    bytes: usize,
    page_bytes: usize,
    mut take: impl FnMut(u32),
) -> Called<()> {
    const AT_ONCE: usize = 512;
    let mut pages = [PSAPI_WORKING_SET_EX_INFORMATION::default(); AT_ONCE];
    for first in (0..bytes).step_by(AT_ONCE * page_bytes) {
        let pages = &mut pages[..(bytes - first).div_ceil(page_bytes).min(AT_ONCE)];
        for (place, page) in pages.iter_mut().enumerate() {
            page.VirtualAddress = start.wrapping_add(first + place * page_bytes).cast();
        }
        let (list, length) = (pages.as_mut_ptr().cast(), size_of_val(pages) as u32);
        // SAFETY: the length is the list's, and the addresses in it are only asked about.
        check(unsafe { K32QueryWorkingSetEx(THIS_PROCESS, list, length) })?;
        // SAFETY: each member of the union is one word. Bit 0 says valid, and 16 to 21 are the node.
        let flags = pages.iter().map(|page| unsafe { page.VirtualAttributes.Flags });
        flags.filter(|flags| flags & 1 != 0).for_each(|flags| take((flags >> 16 & 63) as u32));
    }
    Ok(())
}
