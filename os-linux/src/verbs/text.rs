//! Reads a rail from text, such as `mlx5_0:port=2:timeout=1s`.

use rdmem_core::{Result, error};
use rdmem_os_common::rail_words;

use super::{Nic, Rail, Route};

impl Route {
    /// Takes what followed `verbs:`, in lower case. A device that `earlier` has is shared with it.
    pub(crate) fn parse(text: &str, earlier: &[Self]) -> Result<Self> {
        let (device, settings) = rail_words(text);
        let nic = match device {
            Some(name) => {
                let mut open = earlier.iter().map(Self::nic);
                let same = open.find(|nic| nic.name().eq_ignore_ascii_case(name));
                same.cloned().map_or_else(|| Nic::open(name), Ok)?
            }
            None => Self::best()?.rail.nic,
        };
        let set = |rail, (place, (name, value))| {
            with_setting(rail, name, value).ok_or(error!(
                InvalidInput,
                "setting {} after `verbs:` is unknown or out of range; write `port=1`, `gid=3`, \
                 `mtu=1024`, `timeout=250ms`, `retries=6`, `sl=0`, `tc=106`, `connect=2m` or \
                 `stall=30s`, with colons between",
                place
            ))
        };
        (1..).zip(settings).try_fold(Rail::new(&nic), set)?.route()
    }
}

fn with_setting(rail: Rail, name: &str, value: &str) -> Option<Rail> {
    let (number, time) = (|| value.parse().ok(), || humantime::parse_duration(value).ok());
    Some(match name {
        "port" => rail.port(number()?),
        "gid" => rail.gid_index(number()?),
        "mtu" => {
            let bytes = parse_size::Config::new().with_binary().parse_size(value).ok()?;
            rail.mtu_bytes(bytes.try_into().ok()?)
        }
        "timeout" => rail.timeout(time()?),
        "retries" => rail.retries(number()?),
        "sl" => rail.service_level(number()?),
        "tc" => rail.traffic_class(number()?),
        "connect" => rail.connect_limit(time()?),
        "stall" => rail.stall_limit(time()?),
        _ => return None,
    })
}
