//! What users type: placements, lists of nodes, and lists of transports.

use rdmem::{NodeSet, Placement};
use rdmem_os_common::{Wanted, rail_words};

pub fn run(bytes: &[u8]) {
    let allowed = NodeSet::of([0, 2, 4, 63, 64, 1023]);
    if let Ok(named) = NodeSet::named_by(bytes, &allowed, &allowed) {
        assert!(named.iter().all(|node| allowed.contains(node)));
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    placement(text);
    nodes(text, &allowed);
    transports(text);
}

fn placement(text: &str) {
    match text.parse::<Placement>() {
        Ok(placement) => {
            assert_eq!(placement.to_string().parse::<Placement>().unwrap(), placement);
            assert_eq!(format!(" {text} ").parse::<Placement>().unwrap(), placement);
        }
        Err(error) => assert!(!error.to_string().contains('{')),
    }
}

fn nodes(text: &str, allowed: &NodeSet) {
    let Some(set) = NodeSet::parse(text, allowed) else { return };
    let list = Vec::from_iter(set.iter().map(|node| node.to_string())).join(",");
    assert_eq!(NodeSet::parse(&list, allowed), Some(set));
    if let Some(rest) = NodeSet::parse(&format!("!{}", text.trim()), allowed) {
        assert!(rest.iter().eq(allowed.iter().filter(|&node| !set.contains(node))));
    }
}

fn transports(text: &str) {
    let read = |text: &str| Wanted::parse(text, &["verbs"]).ok().map(|it| format!("{it:?}"));
    assert_eq!(read(text), read(&format!(" {} ", text.to_ascii_uppercase())));
    let (name, settings) = rail_words(text);
    let mut words = name.into_iter().chain(settings.flat_map(<[&str; 2]>::from));
    assert!(words.all(|word| word == word.trim() && text.contains(word)));
}
