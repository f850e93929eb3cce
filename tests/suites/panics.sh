# shellcheck shell=bash disable=SC2154
# Proves by linking that a release build of the core can reach no panic.

suite_panics() {
    cd tests/panic-free || return
    export CARGO_TARGET_DIR=$target/panic-free
    local link=(cargo rustc -q --release --locked) strict=(-- -Clink-arg=-zdefs) output
    cargo fmt --check
    cargo clippy -q --release --locked -- -D warnings
    output=$("${link[@]}" --features planted "${strict[@]}" 2>&1) || true
    [[ $output == *"undefined symbol: a_panic_is_reachable"* ]] || fail "a planted panic went unseen: $output"
    "${link[@]}" "${strict[@]}" ||
        fail "a panic is reachable; link without -zdefs, and find the callers of core::panicking with objdump -dlC"
    echo "no panic is reachable from $(size "$CARGO_TARGET_DIR"/release/*.so | awk 'END { print $1 }') bytes of code"
}
