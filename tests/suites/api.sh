# shellcheck shell=bash disable=SC2154
# Lists what rdmem promises, and compares that with the snapshots in api/.

# suite_api [short | update [force]]
suite_api() {
    listed=$target/api/listed
    rm -rf "$listed"
    mkdir -p "$listed"
    (list_rust)
    case "$*" in
    '' | short) judge_api api "$listed" ;;
    update) update_api api "$listed" ;;
    'update force') cp "$listed"/* api ;;
    *) fail "usage: tests/run api [short | update [force]]" ;;
    esac
}

# lines_lost OLD NEW: prints the lines of each list in the folder OLD that the folder NEW lacks.
# The names of Rust's parameters are only there to be read.
lines_lost() {
    local list
    for list in "$1"/*.txt; do
        [[ -e $2/${list##*/} ]] || { echo "${list##*/}: the whole list" && continue; }
        awk -v list="${list##*/}" '
            { line = $0; gsub(/\([a-z_0-9]+: /, "("); gsub(/, [a-z_0-9]+: /, ", ") }
            FILENAME == ARGV[1] { kept[$0]; next }
            !($0 in kept) { print list ": " line }' "$2/${list##*/}" "$list"
    done
}

# refuse_breaks SNAPSHOTS LISTED
refuse_breaks() {
    [[ $(lines_lost "$1" "$2") ]] || return 0
    lines_lost "$1" "$2" | sed 's/^/- /'
    lines_lost "$2" "$1" | sed 's/^/+ /'
    fail "this breaks the public API: the lines marked - were promised. Bring them back;" \
        "only a new major version may run: tests/run api update force"
}

# judge_api SNAPSHOTS LISTED
judge_api() {
    refuse_breaks "$1" "$2"
    lines_lost "$2" "$1" | sed 's/^/+ /'
    [[ ! $(lines_lost "$2" "$1") ]] || fail "the public API has grown. To promise those lines for good, run: tests/run api update"
    echo "the public API is the $(cat "$1"/*.txt | wc -l) lines in $1/"
}

# update_api SNAPSHOTS LISTED
update_api() {
    refuse_breaks "$1" "$2"
    cp "$2"/* "$1"
}

# document [CARGO_OPTION]...: writes rustdoc's JSON.
document() {
    RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS='-Zunstable-options --output-format json' \
        cargo doc -q --locked --no-deps --target-dir "$target/api" "$@"
}

# promises CRATE [TARGET]
promises() {
    "$target/api/debug/rdmem-api-lister" "$target/api/${2:-}/doc/$1.json"
}

list_rust() {
    local windows=x86_64-pc-windows-msvc linux=(-p rdmem-core -p rdmem-os-common -p rdmem-linux) crate
    with_target $windows
    cargo build -q --locked --manifest-path api/lister/Cargo.toml --target-dir "$target/api"
    reuse_verbs_bindings

    document "${linux[@]}"
    document -p rdmem-windows --target $windows
    promises rdmem_core >"$listed/rust-core.txt"
    promises rdmem_linux >"$listed/rust-linux.txt"
    promises rdmem_windows $windows >"$listed/rust-windows.txt"
    # Only what the OS crates re-export of this one is public.
    promises rdmem_os_common | grep -wFf <(sed -n 's/^pub use rdmem_[a-z]*::\(\w*\)$/\1/p' "$listed"/rust-*.txt) \
        >"$listed/rust-os-common.txt"

    # Apart, since moving an item behind a feature is a break too.
    IME_DIR=$PWD/tests/ime document "${linux[@]}" --all-features
    document -p rdmem-windows --target $windows --all-features
    {
        promises rdmem_core
        promises rdmem_linux
        promises rdmem_windows $windows
    } | grep -vxFf <(cat "$listed"/rust-*.txt) >"$listed/features"
    mv "$listed/features" "$listed/rust-with-features.txt"
}
