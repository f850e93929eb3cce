//! The bytes of a `sockaddr`, as providers take and give them.

use std::ffi::c_void;
use std::net::{IpAddr, SocketAddr};

use windows_sys::Win32::Networking::WinSock::{AF_INET, AF_INET6};

/// Long enough for either family.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
pub(super) struct SocketAddress(pub(super) [u8; 28]);

impl SocketAddress {
    pub(super) fn new(address: impl Into<SocketAddr>) -> Self {
        let (address, mut bytes): (SocketAddr, _) = (address.into(), [0; 28]);
        let family = if address.is_ipv4() { AF_INET } else { AF_INET6 };
        bytes[..2].copy_from_slice(&family.to_ne_bytes());
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        match address.ip() {
            IpAddr::V4(ip) => bytes[4..8].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => bytes[8..24].copy_from_slice(&ip.octets()),
        }
        Self(bytes)
    }

    pub(super) fn read(bytes: &[u8]) -> Option<SocketAddr> {
        let ip = match u16::from_ne_bytes(*bytes.first_chunk()?) {
            AF_INET => IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?),
            AF_INET6 => IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some((ip, u16::from_be_bytes([bytes[2], bytes[3]])).into())
    }

    pub(super) fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }

    pub(super) fn len(&self) -> u32 {
        if self.0.starts_with(&AF_INET.to_ne_bytes()) { 16 } else { 28 }
    }
}
