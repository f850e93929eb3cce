//! Finds the providers in Winsock's catalog, loads them, and lists their addresses.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::net::IpAddr;
use std::{mem, ptr, slice};

use rdmem_core::Result;
use rdmem_core::internal::{ensure, error};
use windows_sys::Win32::Networking::WinSock::{
    AF_INET, AF_INET6, SOCKET_ADDRESS, WSAENOBUFS, WSAPROTOCOL_INFOW, WSAStartup, WSCEnumProtocols,
    WSCGetProviderPath,
};
use windows_sys::Win32::System::Environment::ExpandEnvironmentStringsW;
use windows_sys::Win32::System::LibraryLoader::{GetProcAddress, LoadLibraryExW};
use windows_sys::core::GUID;

use super::errors::with_status;
use super::socket_address::SocketAddress;
use super::spi::{self, Object, Provider, Status, call};
use crate::os::{Called, OrError, check, last_error, wide};

/// Names the one provider to use, in place of the catalog's.
const VARIABLE: &str = "RDMEM_ND_PROVIDER";
const PATH_UNITS: usize = 1024;

/// Each address that a provider has an adapter for. One that fails is skipped, if another has any.
pub(super) fn list() -> Result<Vec<(Object<Provider>, Vec<IpAddr>)>> {
    let (mut found, mut failure) = (Vec::new(), None);
    for (path, id) in installed()? {
        let provider = path.or_error(cannot_load()).and_then(|path| load(&path, &id));
        match provider.and_then(|provider| Ok((addresses(&provider)?, provider))) {
            Ok((addresses, _)) if addresses.is_empty() => {}
            Ok((addresses, provider)) => found.push((provider, addresses)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

fn cannot_load() -> rdmem_core::Error {
    error!(
        Unsupported,
        "cannot load a NetworkDirect provider: {os}; install the NIC's driver again, or correct \
         RDMEM_ND_PROVIDER if it is set"
    )
}

/// The path and the id of each.
fn installed() -> Result<Vec<(Called<Vec<u16>>, GUID)>> {
    let failed = error!(System, "cannot read Winsock's catalog: {os}; try `netsh winsock reset`");
    // Providers need Winsock for as long as they are loaded, which is for ever.
    // SAFETY: the pointer is to a temporary record.
    match unsafe { WSAStartup(0x0202, &mut Default::default()) } {
        0 => {}
        code => return Err(code as u32).or_error(failed),
    }
    if let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return Ok(vec![(Ok(wide(&path)), GUID::default())]);
    }
    let ids = providers_in(&catalog().or_error(failed)?)?;
    Ok(ids.into_iter().map(|id| (path_of(&id), id)).collect())
}

/// `WSAEnumProtocols` would leave out the hidden entries, which these are.
fn catalog() -> Called<Vec<WSAPROTOCOL_INFOW>> {
    let mut entries = Vec::new();
    loop {
        let (mut bytes, mut code) = (size_of_val(&*entries) as u32, 0);
        // SAFETY: the length is the list's, and the other pointers are null or to locals.
        match unsafe { WSCEnumProtocols(ptr::null(), entries.as_mut_ptr(), &mut bytes, &mut code) }
        {
            count @ 0.. => return Ok(entries.into_iter().take(count as usize).collect()),
            _ if code == WSAENOBUFS && bytes as usize > size_of_val(&*entries) => {
                entries.resize(
                    (bytes as usize).div_ceil(size_of::<WSAPROTOCOL_INFOW>()),
                    Default::default(),
                );
            }
            _ => return Err(code as u32),
        }
    }
}

/// Each once, though it has an entry for each family of addresses. It fails if there are only
/// some of version 1.
fn providers_in(catalog: &[WSAPROTOCOL_INFOW]) -> Result<Vec<GUID>> {
    // Guaranteed delivery and order, messages, and data with a connection; hidden, and NetworkDirect.
    const SERVICES: u32 = 0x8E;
    const FLAGS: u32 = 0x14;
    let is_provider = |entry: &&WSAPROTOCOL_INFOW| {
        (entry.dwServiceFlags1 & SERVICES, entry.dwProviderFlags & FLAGS) == (SERVICES, FLAGS)
            && [AF_INET, AF_INET6].map(i32::from).contains(&entry.iAddressFamily)
            && (entry.iSocketType, entry.iProtocol, entry.iProtocolMaxOffset) == (-1, 0, 0)
    };
    let fields = |id: &GUID| (id.data1, id.data2, id.data3, id.data4);
    let mut ids: Vec<GUID> = Vec::new();
    let of_version =
        |version| catalog.iter().filter(is_provider).filter(move |it| it.iVersion == version);
    for entry in of_version(spi::VERSION as i32) {
        if !ids.iter().any(|id| fields(id) == fields(&entry.ProviderId)) {
            ids.push(entry.ProviderId);
        }
    }
    ensure!(
        !ids.is_empty() || of_version(1).next().is_none(),
        Unsupported,
        "this machine's NetworkDirect providers have only version 1 of the interface, and rdmem needs \
         version 2; update the NIC's driver, or use the transport `shm`"
    );
    Ok(ids)
}

fn path_of(id: &GUID) -> Called<Vec<u16>> {
    let (mut stored, mut path, mut code) = ([0; PATH_UNITS + 1], vec![0; PATH_UNITS + 1], 0);
    // SAFETY: each length leaves a zero at the end of its buffer, and the rest are locals.
    unsafe {
        if WSCGetProviderPath(id, stored.as_mut_ptr(), &mut (PATH_UNITS as i32), &mut code) != 0 {
            return Err(code as u32);
        }
        check(
            ExpandEnvironmentStringsW(stored.as_ptr(), path.as_mut_ptr(), PATH_UNITS as u32) as i32
        )?;
    }
    Ok(path)
}

/// The library stays loaded, since a leaked registration could outlive any count of its users.
fn load(path: &[u16], id: &GUID) -> Result<Object<Provider>> {
    type Entry = unsafe extern "system" fn(*const GUID, *const GUID, *mut *mut c_void) -> Status;
    // SAFETY: both names end in a zero. The system or the user has named this as a provider, so its
    // entry point has that type and gives the interface that it is asked for.
    let made = unsafe {
        let library = LoadLibraryExW(path.as_ptr(), ptr::null_mut(), 0);
        check((!library.is_null()).into()).or_error(cannot_load())?;
        let entry = GetProcAddress(library, c"DllGetClassObject".as_ptr().cast());
        let entry = entry.ok_or_else(last_error).or_error(cannot_load())?;
        let entry = mem::transmute::<unsafe extern "system" fn() -> isize, Entry>(entry);
        Object::new(|interface, out| entry(id, interface, out))
    };
    made.map_err(|status| with_status(cannot_load(), status))
}

/// Those of IPv4 first. A link-local one of IPv6 would need a scope, which a peer cannot be told.
fn addresses(provider: &Object<Provider>) -> Result<Vec<IpAddr>> {
    // A count, then the records, and then the bytes that they point to.
    let mut list = vec![SOCKET_ADDRESS::default(); 64];
    let mut query = |room: u32| {
        list.resize(
            list.len().max((room as usize).div_ceil(size_of::<SOCKET_ADDRESS>())),
            Default::default(),
        );
        let mut bytes = size_of_val(&*list) as u32;
        // SAFETY: the length is the list's.
        (
            unsafe { call!(provider => query_address_list(list.as_mut_ptr().cast(), &mut bytes)) },
            bytes,
        )
    };
    let status = match query(0) {
        (spi::BUFFER_OVERFLOW, needed) => query(needed).0,
        (status, _) => status,
    };
    let failed =
        error!(Device, "a NetworkDirect provider cannot list its addresses: {os}; check its NIC");
    spi::checked(status).map_err(|status| with_status(failed, status))?;
    // SAFETY: the provider has filled the list in so, and its records start 8 bytes on.
    let mut addresses: Vec<_> = unsafe {
        let (start, count) = (list.as_ptr(), list.as_ptr().cast::<u32>().read());
        let read = |it: &SOCKET_ADDRESS| {
            SocketAddress::read(slice::from_raw_parts(
                it.lpSockaddr.cast(),
                it.iSockaddrLength as usize,
            ))
        };
        slice::from_raw_parts(start.byte_add(8), count as usize)
            .iter()
            .filter_map(read)
            .map(|it| it.ip())
            .collect()
    };
    addresses.retain(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(id: u32, change: impl FnOnce(&mut WSAPROTOCOL_INFOW)) -> WSAPROTOCOL_INFOW {
        let mut entry = WSAPROTOCOL_INFOW {
            dwServiceFlags1: 0x2_008E,
            dwProviderFlags: 0x14,
            ProviderId: GUID { data1: id, ..Default::default() },
            iVersion: 0x2_0000,
            iAddressFamily: 2,
            iSocketType: -1,
            ..Default::default()
        };
        change(&mut entry);
        entry
    }

    #[test]
    fn only_providers_of_version_2_are_taken_from_the_catalog_and_each_once() {
        let catalog = [
            entry(1, |it| it.iVersion = 1),
            entry(2, |_| {}),
            entry(3, |it| it.dwServiceFlags1 = 0x0E),
            entry(4, |it| it.dwProviderFlags = 0x04),
            entry(5, |it| it.iAddressFamily = 1),
            entry(6, |it| it.iSocketType = 1),
            entry(7, |it| it.iProtocol = 6),
            entry(8, |it| it.iProtocolMaxOffset = 1),
            entry(9, |it| it.iAddressFamily = 23),
            entry(2, |it| it.iAddressFamily = 23),
        ];
        let ids = |entries| {
            providers_in(entries).map(|ids| Vec::from_iter(ids.iter().map(|id| id.data1)))
        };
        assert_eq!(ids(&catalog).unwrap(), [2, 9]);
        assert!(ids(&catalog[..1]).unwrap_err().to_string().contains("only version 1"));
        assert_eq!(ids(&catalog[2..8]).unwrap(), []);
    }

    #[test]
    fn the_systems_catalog_is_read_whole() {
        installed().unwrap();
        let is_tcp = |it: &WSAPROTOCOL_INFOW| (it.iAddressFamily, it.iProtocol) == (2, 6);
        assert!(catalog().unwrap().iter().any(is_tcp));
    }
}
