//! The kernel's text files, in a folder that stands for `/`.

use std::fs;
use std::sync::LazyLock;

use rdmem::{Machine, MemoryKind, PageSize};

/// Each file, and what it holds unless the input has something for it.
const FILES: [(&str, &str); 20] = [
    ("sys/devices/system/node/online", "0-1\n"),
    ("sys/devices/system/node/has_cpu", "0\n"),
    ("sys/devices/system/node/has_memory", "0-1\n"),
    ("sys/devices/system/node/node0/distance", "10 20\n"),
    ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 900 kB\nNode 0 MemFree: 90 kB\n"),
    ("sys/devices/system/node/node1/meminfo", "Node 1 MemTotal: 100 kB\n"),
    ("sys/devices/system/node/node0/access0/initiators/read_bandwidth", "100\n"),
    ("sys/devices/system/node/node1/access1/initiators/read_bandwidth", "800\n"),
    ("sys/devices/system/node/node1/access1/initiators/read_latency", "110\n"),
    ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "4\n"),
    ("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "3\n"),
    ("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "1\n"),
    ("sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "2097152\n"),
    ("sys/fs/cgroup/job/memory.max", "5000\n"),
    ("sys/fs/cgroup/job/memory.current", "4000\n"),
    ("sys/fs/cgroup/job/memory.stat", "inactive_file 200\nactive_file 30\n"),
    ("proc/self/cgroup", "0::/job\n"),
    ("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\n"),
    ("proc/sys/vm/min_free_kbytes", "10\n"),
    ("proc/thread-self/status", "Mems_allowed_list:\t0\n"),
];

static ROOT: LazyLock<String> = LazyLock::new(|| {
    let root = format!("{}/root", std::env::current_dir().unwrap().display());
    for (path, text) in FILES {
        let path = std::path::Path::new(&root).join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    root
});

/// The input is parts with `|` between. The first byte of each names its file.
pub fn run(bytes: &[u8]) {
    // A group's name must not lead out of the folder.
    if bytes.windows(2).any(|pair| pair == b"..") {
        return;
    }
    let parts = bytes.split(|&byte| byte == b'|').filter_map(<[u8]>::split_first).take(4);
    let parts = parts.map(|(&file, text)| (FILES[usize::from(file) % FILES.len()], text));
    let write = |path, text: &[u8]| fs::write(format!("{}/{path}", *ROOT), text).unwrap();
    parts.clone().for_each(|((path, _), text)| write(path, text));
    check(Machine::under(&ROOT));
    parts.for_each(|((path, usual), _)| write(path, usual.as_bytes()));
}

fn check(machine: Machine) {
    let nodes = Vec::from_iter(machine.nodes().take(9));
    // Each costs several system calls, and the next is read as the last was.
    if nodes.len() > 8 {
        return;
    }
    assert!(nodes.is_sorted_by(|one, next| one.id < next.id));
    if let Ok(chosen) = machine.choose(&MemoryKind::HighBandwidth) {
        assert!(chosen.iter().all(|id| nodes.iter().any(|it| it.id == id && it.is_allowed)));
    }
    for size in [PageSize::Transparent, PageSize::Huge2MiB] {
        let _ = (machine.page_bytes(size), machine.free_pages(size));
    }
    machine.spare_bytes();
}
