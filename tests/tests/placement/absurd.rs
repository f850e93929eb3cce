//! Figures that no kernel gives, as a container's own `/proc` and `/sys` might.

use rdmem::Machine;

#[test]
fn figures_too_large_to_add_up_count_as_the_largest() {
    let (root, most) = (tempfile::tempdir().unwrap(), u64::MAX);
    let meminfo = format!("MemTotal: 0 kB\nMemFree: {most} kB\nActive(file): {most} kB\n");
    for (path, text) in [
        ("proc/self/cgroup", "0::/\n"),
        ("proc/sys/vm/min_free_kbytes", &most.to_string()),
        ("proc/thread-self/status", "Mems_allowed_list:\t0-1\n"),
        ("sys/devices/system/node/has_memory", "0-2\n"),
        ("sys/devices/system/node/node0/meminfo", &meminfo),
        ("sys/devices/system/node/node1/meminfo", &meminfo),
        ("sys/fs/cgroup/memory.max", "2\n"),
        ("sys/fs/cgroup/memory.current", "1\n"),
        ("sys/fs/cgroup/memory.stat", &format!("inactive_file {most}\nactive_file {most}\n")),
    ] {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    assert_eq!(Machine::under(root.path().to_str().unwrap().to_owned().leak()).spare_bytes(), most);
}
