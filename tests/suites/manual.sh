# shellcheck shell=bash disable=SC2154
# Builds and runs every Rust block of the README and the manual, in a user's own project.

suite_manual() {
    local checkout=$PWD output
    scratch=$(mktemp -d -t rdmem-manual-XXXXXX)
    trap 'rm -rf "$scratch"' EXIT
    # Out there, rust-toolchain.toml does not apply.
    PATH=$(rustc --print sysroot)/bin:$PATH
    export CARGO_TARGET_DIR=$scratch/target CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
    ln -s "$checkout" "$scratch/rdmem"
    cargo new -q --vcs none "$scratch/user"
    cd "$scratch/user" || return
    mkdir src/bin
    cp "$checkout"/examples/examples/tokio_queue/{async_queue,readiness}.rs src
    cp "$checkout/Cargo.lock" .
    python3 "$checkout/tests/manual/assemble.py" "$checkout"

    output=$(cargo run --features rdmem-linux/mock --bin user)
    [[ $output == 'put 4096 bytes' ]] || fail "the program of docs/async.md printed: $output"
    output=$(cargo run --features rdmem-linux/mock --bin blocks)
    echo "$output"
    [[ $output == *'every block has run' ]] || fail "the blocks did not run to their end"
}
