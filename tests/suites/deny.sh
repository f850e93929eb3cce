# shellcheck shell=bash disable=SC2154
# Checks the licences and the sources of all dependencies, and the list of the core's.

suite_deny() {
    if ! command -v cargo-deny >/dev/null; then
        [[ -x $cache/deny/bin/cargo-deny ]] || micromamba create -y -q -p "$cache/deny" -c conda-forge 'cargo-deny=0.19'
        PATH=$PATH:$cache/deny/bin
    fi
    check_dependencies --locked

    scratch=$(mktemp -d -t rdmem-deny-XXXXXX)
    trap 'rm -rf "$scratch"' EXIT
    cargo new -q --lib --vcs none "$scratch/planted"
    sed -i '/^edition/a license = "GPL-3.0-only"' "$scratch/planted/Cargo.toml"
    refuses_dependency core 'cfg-if = "1"' not-allowed
    refuses_dependency core 'byteorder = { version = "1", default-features = false }' 'depends on'
    refuses_dependency capi "planted.path = '$scratch/planted'" rejected
    sed -i 's/GPL-3.0-only/MIT/' "$scratch/planted/Cargo.toml"
    (cd "$scratch/planted" && commit_working_tree "$scratch/source")
    # With a home of its own for what it clones.
    mkdir "$scratch/home"
    ln -s "${CARGO_HOME:-$HOME/.cargo}"/{registry,config.toml} "$scratch/home"
    CARGO_HOME=$scratch/home refuses_dependency capi "planted.git = 'file://$scratch/source'" source-not-allowed
}

# check_dependencies [CARGO_OPTION]
check_dependencies() {
    local direct
    cargo-deny "$@" --manifest-path core/Cargo.toml check --config api/core-deny.toml bans || return
    direct=$(cargo tree "$@" -p rdmem-core --all-features --target all --edges no-dev --depth 1 --prefix none |
        sed '1d; s/ .*//' | sort -u | xargs)
    [[ $direct == 'bitflags heapless spin' ]] || fail "the core depends on $direct, and may only on bitflags, heapless and spin"
    cargo-deny "$@" --workspace check licenses sources
}

# refuses_dependency FOLDER LINE WORDS: with that line added in a copy, the check fails in those words.
refuses_dependency() {
    rm -rf "$scratch/copy"
    mkdir "$scratch/copy"
    git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$scratch/copy"
    sed -i "/^\[dependencies\]/a $2" "$scratch/copy/$1/Cargo.toml"
    ! (cd "$scratch/copy" && check_dependencies) &>"$scratch/log" || fail "$1 may depend on $2"
    grep -q "$3" "$scratch/log" || fail "$2 in $1 failed for another reason: $(<"$scratch/log")"
    echo "refused in $1: $2"
}
