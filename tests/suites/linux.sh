# shellcheck shell=bash disable=SC2154
# The suites that need only this machine.

with_ime_stand_in() {
    export IME_DIR=$target/ime LD_LIBRARY_PATH=$target/ime/lib
    mkdir -p "$IME_DIR/lib"
    cp -r tests/ime/include "$IME_DIR"
    cc -std=gnu11 -O2 -Wall -Wextra -Werror -shared -fPIC -pthread -I "$IME_DIR/include" \
        -o "$IME_DIR/lib/libim_client.so" tests/ime/stand-in.c
}

suite_files() {
    with_ime_stand_in
    passes 1 cargo test -p rdmem-tests --features ime --test files -- --include-ignored \
        --skip past_2_gib --skip a_full_disk
    passes 1 cargo test -p rdmem-examples --features ime --test command -- --ignored each_driver
}

suite_large() {
    ignored rdmem-tests queue transfers_past_2_and_4_gib
    with_ime_stand_in
    passes 1 cargo test -p rdmem-tests --features ime --test files -- --ignored --test-threads=1 past_2_gib
    cargo build --release
    local source=$target/tmp/ten-gib peak
    truncate -s 10G "$source"
    # The peak is that of the larger process, since the first waits for the second.
    peak=$(env time -f %M "$target/release/rdmem" copy "$source" /dev/null 2>&1) || fail "$peak"
    rm "$source"
    echo "a copy of 10 GiB took $peak KiB"
    ((peak < 128 * 1024)) || fail "that is more than 128 MiB"
}

suite_stress() {
    ignored rdmem-tests heap ten_million_steps
    ignored rdmem-tests cache a_million_racing_trials
}

suite_root() {
    ignored rdmem-tests processes another_user_in_other_namespaces
}

suite_examples() {
    cargo build --release --bins --examples
    check_examples "$target/release/examples"
    local calls
    # The command makes about 700,000 requests.
    calls=$(strace -c -U calls "$target/release/rdmem" 2>&1 >/dev/null | awk '$2 == "total" { print $1 }')
    echo "rdmem made $calls system calls"
    ((calls < 7000)) || fail "that is more than one for each hundred requests"
    ignored rdmem-examples command perf_prints
}
