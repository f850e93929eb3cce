# shellcheck shell=bash disable=SC2154
# Uses rdmem from outside the checkout, as packaged crates and by a git URL.

suite_install() {
    local checkout=$PWD crate patches=()
    scratch=$(mktemp -d -t rdmem-install-XXXXXX)
    trap remove_install_scratch EXIT
    # Out there, rust-toolchain.toml does not apply.
    PATH=$(rustc --print sysroot)/bin:$PATH
    # The folder is new each time, because cargo takes a package of a known version for unchanged.
    export CARGO_TARGET_DIR=$scratch/target CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

    cargo package --workspace --exclude rdmem-tests --locked --allow-dirty
    mkdir "$scratch/crates"
    for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
        tar -xf "$crate" -C "$scratch/crates"
    done
    # These stand in for the registry.
    for crate in "$scratch"/crates/*; do
        patches+=(--config "patch.crates-io.$(basename "${crate%-*}").path='$crate'")
    done
    commit_working_tree "$scratch/${scratch##*/}"

    cd "$scratch" || return
    run_new_program from-packages '"0.1"' "${patches[@]}"
    run_installed_command from-packages --path "$scratch"/crates/rdmem-examples-* "${patches[@]}"
    run_new_program from-git "{ git = \"file://$scratch/${scratch##*/}\" }"
    run_installed_command from-git --locked --git "file://$scratch/${scratch##*/}" rdmem-examples

    for crate in "$scratch"/crates/*; do
        check_package "$crate"
    done
}

# cargo keeps its own copy of each git dependency, under the repository's name.
remove_install_scratch() {
    rm -rf "$scratch" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${scratch##*/}"-*
}

# commit_working_tree FOLDER: makes a repository of the files as they are now.
commit_working_tree() {
    git init -q "$1"
    git --git-dir "$1/.git" --work-tree . add -A
    git -C "$1" -c user.name=test -c user.email=test@example.invalid commit -qm 'The working tree'
}

# run_new_program NAME DEPENDENCY [CARGO_OPTION]...
run_new_program() {
    local output
    cargo new -q --vcs none "$1"
    cp "$checkout/tests/install/main.rs" "$1/src"
    echo "rdmem-linux = $2" >>"$1/Cargo.toml"
    output=$(cargo run --manifest-path "$1/Cargo.toml" "${@:3}")
    echo "$1: $output"
    [[ $output == 'put 4096 bytes and got back hello' ]] || fail "the program $1 went wrong"
}

# run_installed_command NAME CARGO_OPTION...
run_installed_command() {
    local root=$scratch/installed-$1
    cargo install --debug --root "$root" "${@:2}"
    [[ $(ls "$root/bin") == rdmem ]] || fail "cargo installed other programs than rdmem"
    head -c 3000001 /dev/urandom >"$root/source"
    "$root/bin/rdmem" copy "$root/source" "$root/copy"
    cmp "$root/source" "$root/copy"
}

# check_package FOLDER. `cargo test` runs the example that this looks for.
check_package() {
    local licence
    for licence in LICENSE-MIT LICENSE-APACHE; do
        cmp "$checkout/$licence" "$1/$licence" || fail "${1##*/} lacks $licence"
    done
    grep -qE '^//! ```(rust|standalone_crate)?$' <(grep -m1 '^//! ```' "$1/src/lib.rs") ||
        fail "the documentation of ${1##*/} does not open with an example that runs"
}
