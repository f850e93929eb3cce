//! Prints one line for each promise in a file of rustdoc's JSON.
//!
//! Every break takes a line away. For that, what users may match, build or implement in full gets
//! one more line with all its members, which an addition changes.

use std::collections::HashSet;
use std::error::Error;
use std::{env, fs};

use public_api::PublicItem;
use public_api::tokens::Token;
use rustdoc_types::{Attribute, Crate, GenericBound, Id, Item, ItemEnum, StructKind, VariantKind};

/// Auto traits that stable Rust cannot name.
const UNSTABLE: [&str; 3] = ["Freeze", "UnsafeUnpin", "StructuralPartialEq"];

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("name a file of rustdoc's JSON")?;
    let docs: Crate = serde_json::from_str(&fs::read_to_string(&path)?)?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let own = docs.index[&docs.root].name.as_deref().unwrap_or_default();
    let (ids, mut printed) = (api.items().map(PublicItem::id).collect(), HashSet::new());
    for public in api.items().filter(|public| is_a_promise(&docs, public)) {
        let (item, mut line) = (&docs.index[&public.id()], short(public, own));
        let path = path_in(&line, item);
        let whole = closed_list(&docs, &ids, item)
            .map(|(rule, members)| format!("{rule} {path} {{ {} }}", members.join(", ")));
        let as_object = matches!(&item.inner, ItemEnum::Trait(it) if it.is_dyn_compatible)
            .then(|| format!("dyn {path}"));
        match &item.inner {
            ItemEnum::AssocConst { value: Some(value), .. } if value != "_" => {
                line += &format!(" = {value}")
            }
            ItemEnum::Use(_) => line = public.to_string(),
            _ => {}
        }
        for line in [Some(line), whole, as_object].into_iter().flatten() {
            if printed.insert(line.clone()) {
                println!("{line}");
            }
        }
    }
    Ok(())
}

/// Leaves out negative impls, which may be lifted, and methods that a listed impl implies.
fn is_a_promise(docs: &Crate, public: &PublicItem) -> bool {
    let parent = public.parent_id().and_then(|id| docs.index.get(&id)).map(|item| &item.inner);
    match (&docs.index[&public.id()].inner, parent) {
        (ItemEnum::Impl(it), _) => {
            !it.is_negative && it.trait_.as_ref().is_none_or(|name| !is_unstable(&name.path))
        }
        (ItemEnum::Function(_), Some(ItemEnum::Impl(it))) => it.trait_.is_none(),
        _ => true,
    }
}

fn is_unstable(path: &str) -> bool {
    path.rsplit("::").next().is_some_and(|name| UNSTABLE.contains(&name))
}

/// The members of an item that cannot gain one without a break, and the word for why.
fn closed_list(
    docs: &Crate,
    public: &HashSet<Id>,
    item: &Item,
) -> Option<(&'static str, Vec<String>)> {
    let names = |ids: &[Id]| ids.iter().filter_map(|id| docs.index[id].name.clone()).collect();
    let all = |ids: &[Option<Id>]| ids.iter().copied().collect::<Option<Vec<Id>>>();
    let members = match &item.inner {
        _ if item.attrs.contains(&Attribute::NonExhaustive) => return None,
        ItemEnum::Trait(it) if !it.bounds.iter().any(|bound| is_private(docs, public, bound)) => {
            let required = it.items.iter().copied().filter(|id| is_required(&docs.index[id]));
            let mut required: Vec<String> = names(&required.collect::<Vec<Id>>());
            required.sort();
            return Some(("required", required));
        }
        ItemEnum::Enum(it) if !it.has_stripped_variants => it.variants.clone(),
        ItemEnum::Struct(it) => match &it.kind {
            StructKind::Unit => Vec::new(),
            StructKind::Tuple(fields) => all(fields)?,
            StructKind::Plain { fields, has_stripped_fields: false } => fields.clone(),
            StructKind::Plain { .. } => return None,
        },
        // The line of a tuple variant has its fields already.
        ItemEnum::Variant(it) => match &it.kind {
            VariantKind::Struct { fields, has_stripped_fields: false } => fields.clone(),
            _ => return None,
        },
        _ => return None,
    };
    Some(("exhaustive", names(&members)))
}

/// Such a supertrait seals a trait.
fn is_private(docs: &Crate, public: &HashSet<Id>, bound: &GenericBound) -> bool {
    let GenericBound::TraitBound { trait_, .. } = bound else { return false };
    !public.contains(&trait_.id) && docs.paths.get(&trait_.id).is_none_or(|it| it.crate_id == 0)
}

fn is_required(member: &Item) -> bool {
    match &member.inner {
        ItemEnum::Function(function) => !function.has_body,
        ItemEnum::AssocConst { value, .. } => value.is_none(),
        ItemEnum::AssocType { type_, .. } => type_.is_none(),
        _ => false,
    }
}

/// The first path in the item's line that ends in its name.
fn path_in(line: &str, item: &Item) -> String {
    let name = item.name.as_deref().unwrap_or_default();
    let mut paths = line.split([' ', '<', '(']).map(|word| word.trim_end_matches(':'));
    paths.find(|path| path.rsplit("::").next() == Some(name)).unwrap_or(name).to_owned()
}

/// The item's line, with only the last part of each path into another crate of Rust's or rdmem's.
/// Those paths go through private modules, which may move.
fn short(public: &PublicItem, own: &str) -> String {
    let tokens: Vec<&str> = public.tokens().map(Token::text).collect();
    let mut line = String::new();
    let mut rest = &tokens[..];
    while let [first, after @ ..] = rest {
        let foreign = matches!(*first, "core" | "alloc" | "std")
            || first.starts_with("rdmem_") && *first != own;
        rest = after;
        let mut last = first;
        while let (true, ["::", next, after @ ..]) = (foreign, rest) {
            (last, rest) = (next, after);
        }
        line += last;
    }
    line
}
