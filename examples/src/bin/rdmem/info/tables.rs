//! Lays what `rdmem info` has found out as text.

use indicatif::BinaryBytes;

use super::Info;

/// One table for each part, and then every problem.
pub(super) fn tables(info: &Info) -> String {
    let (mut lines, mut problems) = (Vec::new(), Vec::new());
    let mut row = |cells: &[&str], problem: &Option<String>| {
        let line: String = cells.iter().map(|cell| format!("{cell:<14} ")).collect();
        lines.push(line.trim_end().to_owned());
        problems.extend(problem.iter().map(|problem| format!("{}: {problem}", cells[0])));
    };
    let size = |bytes: u64| BinaryBytes(bytes).to_string();
    let yes = |holds| if holds { "yes" } else { "no" };
    let or_dash = |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or("-".into());

    row(&["NODE", "CAPACITY", "MB/S", "LATENCY NS", "DISTANCE", "CPUS", "ALLOWED"], &None);
    for node in &info.nodes {
        let [id, bandwidth, latency, distance] =
            [Some(node.id), node.bandwidth_mb_s, node.latency_ns, Some(node.distance)]
                .map(|figure| or_dash(figure.map(|figure| figure.to_string())));
        let (cpus, allowed) = (yes(node.has_cpus), yes(node.is_allowed));
        let capacity = size(node.capacity_bytes);
        row(&[&id, &capacity, &bandwidth, &latency, &distance, cpus, allowed], &None);
    }
    row(&[], &None);
    row(&["KIND", "NODES"], &None);
    for kind in &info.kinds {
        let nodes: Vec<_> = kind.nodes.iter().map(u32::to_string).collect();
        row(&[&kind.name, &or_dash(Some(nodes.join(",")))], &kind.problem);
    }
    row(&[], &None);
    row(&["PAGES", "SIZE", "FREE"], &None);
    for pages in &info.page_sizes {
        let bytes = or_dash(pages.page_bytes.map(|bytes| size(bytes as u64)));
        let free = or_dash(pages.free_pages.map(|free| free.to_string()));
        row(&[&pages.name, &bytes, &free], &pages.problem);
    }
    row(&[], &None);
    row(&["TRANSPORT", "OPENS"], &None);
    for transport in &info.transports {
        row(&[transport.name, &or_dash(transport.choice.clone())], &transport.problem);
    }
    for device in &info.devices {
        row(&[], &None);
        let heads = [&device.name, "STATE", "LINK", "LID", "MTU"];
        row(if device.ports.is_empty() { &heads[..1] } else { &heads }, &device.problem);
        for port in &device.ports {
            let (name, state) = (
                format!("{}:{}", device.name, port.number),
                if port.is_active { "active" } else { "down" },
            );
            row(
                &[&name, state, port.link, &port.lid.to_string(), &port.mtu_bytes.to_string()],
                &port.problem,
            );
            for gid in &port.gids {
                let (index, mark) =
                    (format!("  gid {}", gid.index), if gid.is_default { "default" } else { "" });
                row(&[&index, gid.kind, &gid.address, mark], &None);
            }
        }
    }
    row(&[], &None);
    row(&["LIMIT", "VALUE"], &None);
    for limit in &info.limits {
        let value = match (limit.value, limit.unit) {
            (None, _) => "none".to_owned(),
            (Some(bytes), "bytes") => size(bytes),
            (Some(count), _) => count.to_string(),
        };
        row(&[limit.name, &value], &limit.problem);
    }
    if !problems.is_empty() {
        lines.push("\nPROBLEMS".to_owned());
    }
    [lines, problems].concat().join("\n")
}
