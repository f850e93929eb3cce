# shellcheck shell=bash disable=SC2154
# Lists what rdmem promises, and compares that with the snapshots in api/.

# suite_api [short | update [force]]
suite_api() {
    listed=$target/api/listed
    rm -rf "$listed"
    mkdir -p "$listed"
    (list_rust)
    capi/header/make >"$target/api/rdmem.h"
    api/list_c.py "$target/api/rdmem.h" capi/src/growable.rs >"$listed/c.txt"
    # As `cargo test --workspace` has built it already.
    cargo test -q --workspace --locked --test command --no-run
    list_command "$target/debug/rdmem" >"$listed/command.txt"
    list_settings . >"$listed/settings.txt"
    case "$*" in
    '' | short) judge_api api "$listed" && planted_breaks_are_caught ;;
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
        "only if no program can break, run: tests/run api update force"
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

# promises_of_system CRATE [TARGET]: with those of what it re-exports from rdmem-os-common.
promises_of_system() {
    local own
    own=$(promises "$@")
    echo "$own"
    promises rdmem_os_common "${2:-}" | grep -wFf <(sed -n 's/^pub use rdmem_[a-z]*::\(\w*\)$/\1/p' <<<"$own")
}

list_rust() {
    local windows=x86_64-pc-windows-msvc for_linux=(-p rdmem-core -p rdmem-os-common -p rdmem-linux)
    local for_windows=(-p rdmem-os-common -p rdmem-windows --target "$windows")
    with_target $windows
    cargo build -q --locked --manifest-path api/lister/Cargo.toml --target-dir "$target/api"
    reuse_verbs_bindings

    document "${for_linux[@]}"
    document "${for_windows[@]}"
    promises rdmem_core >"$listed/rust-core.txt"
    promises_of_system rdmem_linux >"$listed/rust-linux.txt"
    promises_of_system rdmem_windows $windows >"$listed/rust-windows.txt"

    # Apart, since moving an item behind a feature is a break too.
    IME_DIR=$PWD/tests/ime document "${for_linux[@]}" --all-features
    document "${for_windows[@]}" --all-features
    {
        promises rdmem_core
        promises_of_system rdmem_linux
        promises_of_system rdmem_windows $windows
    } | grep -vxFf <(cat "$listed"/rust-*.txt) >"$listed/features"
    mv "$listed/features" "$listed/rust-with-features.txt"
}

# list_command PROGRAM [SUBCOMMAND]: what its help says, less the prose.
list_command() {
    local help name=rdmem${2:+ $2} subcommand
    help=$("$@" -h)
    awk -v name="$name" '
        /^Usage: / { print substr($0, 8) }
        /^ +(-|\[[A-Z]|<[A-Z])/ {
            sub(/^ +/, ""); option = $0; sub(/  .*/, "", option)
            print name " takes " option
        }
        match($0, /\[default: [^]]*\]/) { print name " takes " option " " substr($0, RSTART, RLENGTH) }
        match($0, /\[possible values: [^]]*/) {
            count = split(substr($0, RSTART + 18, RLENGTH - 18), values, ", ")
            for (i = 1; i <= count; i++) print name " takes " option " = " values[i]
        }' <<<"$help"
    [[ ${2:-} ]] || while read -r subcommand; do
        list_command "$1" "$subcommand"
    done < <(sed -nE '/^Commands:/,/^$/s/^  ([a-z-]+) .*/\1/p' <<<"$help" | grep -vx help)
}

# list_settings CHECKOUT: the cargo features, the installer's options, and the environment variables.
# Those are the strings in capitals in each source file that reads one, but for its tests.
list_settings() {
    local folder
    for folder in core os-common os-linux os-windows capi examples; do
        sed -nE "/^\[features\]/,/^\[[^f]/s/^([a-z0-9_-]+) = .*/$folder has the feature \1/p" "$1/$folder/Cargo.toml"
        grep -rlE --include='*.rs' --exclude-dir={tests,models} --exclude=tests.rs 'env::var|getenv|GetEnvironmentVariable' "$1/$folder" |
            xargs -r sed -s '/^#\[cfg(test)\]/,/^}/d' |
            grep -oE '"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+"' | grep -v '^"CARGO_' | LC_ALL=C sort -u |
            sed -E "s/\"(.*)\"/$folder reads \$\1/" || :
    done
    "$1/capi/install" --help | grep -oE -- '--[a-z]+|[A-Z]+=' | sed 's|^|capi/install takes |'
}

# plant VERDICT LISTER FILE SED_SCRIPT: changes a copy of a file, and checks what the suite then says.
plant() {
    local place=$target/api/planted said=unchanged
    rm -rf "$place"
    mkdir -p "$place"/{old,new}
    sed -E "$4" "$3" >"$place/${3##*/}"
    ! cmp -s "$3" "$place/${3##*/}" || fail "$4 changes nothing in $3"
    [[ -e $listed/${3##*/}.unplanted ]] || "$2" "$3" >"$listed/${3##*/}.unplanted"
    cp "$listed/${3##*/}.unplanted" "$place/old/list.txt"
    "$2" "$place/${3##*/}" >"$place/new/list.txt"
    (judge_api "$place/old" "$place/new") &>"$place/log" || said=$(grep -oE 'breaks|grown' "$place/log")
    [[ $said == "$1" ]] || fail "after $4 in $3 the verdict is '$said', not '$1'"
    (update_api "$place/old" "$place/new") &>/dev/null || :
    [[ $1 == breaks ]] || cp "$place/new/list.txt" "$place/expected"
    [[ $1 != breaks ]] || cp "$listed/${3##*/}.unplanted" "$place/expected"
    cmp "$place/old/list.txt" "$place/expected" || fail "after $4 in $3 an update did the wrong thing"
    plants=$((plants + 1))
}

list_specimen() {
    RUSTC_BOOTSTRAP=1 rustdoc --edition 2024 --cap-lints allow -Zunstable-options --output-format json \
        -o "$target/api/doc" "$1"
    promises specimen
}

list_header() {
    api/list_c.py "$1" capi/src/growable.rs
}

list_first_sizes() {
    api/list_c.py "$target/api/rdmem.h" "$1"
}

list_help() {
    # shellcheck disable=SC2317
    help_in_file() { cat "$help_file"; }
    help_file=$1 list_command help_in_file any
}

# Lists a checkout in which one file of the examples is this one.
list_settings_with() {
    local place=$target/api/checkout
    rm -rf "$place"
    mkdir "$place"
    cp -r core os-common os-linux os-windows capi examples "$place"
    cp "$1" "$place/$(find examples -name "${1##*/}")"
    list_settings "$place"
}

planted_breaks_are_caught() {
    local plants=0 verdict lister file script
    "$target/debug/rdmem" perf -h >"$target/api/help"
    while read -r verdict lister file script; do
        [[ $verdict == '#' ]] || plant "$verdict" "list_$lister" "${file/#@/$target/api/}" "$script"
    done <api/plants
    echo "each of $plants planted changes got the right verdict"
}
