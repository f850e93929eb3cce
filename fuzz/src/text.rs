//! What users type: placements, lists of nodes, lists of transports, and a rail's settings.

use rdmem::{NodeSet, Placement};
use rdmem_os_common::{Wanted, rail_words};

use crate::settings::Settings;

pub fn run(bytes: &[u8]) {
    let allowed = NodeSet::of([0, 2, 4, 63, 64, 1023]);
    if let Ok(named) = NodeSet::named_by(bytes, &allowed, &allowed) {
        assert!(named.iter().all(|node| allowed.contains(node)));
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    placement(text);
    nodes(text, &allowed);
    transports(text);
    settings(text);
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

fn settings(text: &str) {
    let read = |text: &str| Settings::parse(rail_words(text).1);
    let settings = match read(text) {
        Ok(settings) => settings,
        Err(error) => return assert!(!error.to_string().contains('{')),
    };
    assert!(settings.retries <= 7 && settings.service_level <= 15);
    assert!(settings.timeout_code().ok().is_none_or(|code| (1..32).contains(&code)));
    let spaced = read(&text.replace(':', " : ").replace('=', " = ")).unwrap();
    assert_eq!(format!("{spaced:?}"), format!("{settings:?}"));
}
