# shellcheck shell=bash disable=SC2154
# The suites of the verbs driver: over a stand-in library, and in the guest.

# build_c NAME SOURCE [FLAG]...
build_c() {
    mkdir -p "$built"
    cc -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -Werror -o "$built/$1" "tests/verbs/$2" "${@:3}"
}

# Has cargo, in this shell and its children, take the bindings of verbs from an earlier build. It
# would otherwise build rdma-core again, for minutes, for each profile and each set of packages.
reuse_verbs_bindings() {
    local made newest=''
    for made in "$target"/*/build/ibverbs-sys-*/out/bindings.rs; do
        [[ ! $made -nt $newest ]] || newest=$made
    done
    [[ $newest ]] || return 0
    export RDMEM_BINDINGS_CONFIG=$target/verbs-bindings.toml
    printf '%s\n' "[target.$(rustc --print host-tuple).ibverbs]" 'rustc-link-lib = ["ibverbs"]' \
        "rustc-env.OUT_DIR = '${newest%/*}'" >"$RDMEM_BINDINGS_CONFIG"
    # shellcheck disable=SC2317
    cargo() { command cargo --config "$RDMEM_BINDINGS_CONFIG" "$@"; }
    export -f cargo
}

# Runs test programs in one emulated machine, a test at a time and the ignored ones too.
# Each line of the input has a package, a test file and the arguments that choose its tests.
in_guest() {
    local package file choice script='' programs=0
    while read -r package file choice; do
        script+="$(printf %q "$(program "$package" "$file")") --include-ignored --test-threads=1 $choice; "
        programs=$((programs + 1))
    done
    # Naming the target folder keeps it visible if it is under /tmp.
    GUEST_TIMEOUT=${GUEST_TIMEOUT:-1200} passes "$programs" tests/guest bash -c "$script" "$target"
}

suite_guest() {
    build_c peer peer.c -libverbs
    export RDMEM_C_PEER=$built/peer
    # Both at once, since most tests leave a processor idle. This builds for both.
    program rdmem-tests verbs >/dev/null
    GUEST_KERNEL=linux-image-6.12-amd64 in_guest <<'END' &
rdmem-tests placement
rdmem-examples placement
rdmem-tests files a_full_disk direct_io regions_become outlive_the_threads
rdmem-tests queue verbs
rdmem-examples command rxe_
rdmem-tests verbs --skip stand_in
END
    local newer=$! status=0
    GUEST_KERNEL=linux-image-amd64 in_guest <<'END' &
rdmem-tests cache an_unmap_ends shared_and_file
rdmem-tests files streams direct_io regions_become outlive_the_threads
rdmem-tests queue verbs
rdmem-tests verbs --skip stand_in
END
    wait $! || status=$?
    wait "$newer" && ((status == 0)) || exit 1
    [[ $(tests/guest "$target/debug/examples/own_queue_pair") == "wrote 1000 bytes"* ]] ||
        fail "the example own_queue_pair failed"
}

# The instructions of one more put, from two runs of: COMMAND DEVICE PUTS [ARGUMENT]
instructions_per_put() {
    local puts counts=()
    for puts in 64000 128000; do
        counts+=("$(STAND_IN_DEVICES=null0 valgrind --tool=callgrind --callgrind-out-file=/dev/null \
            "$1" null0 "$puts" "${@:2}" 2>"$built/callgrind.log" &&
            awk '$2 == "Collected" { print $4 }' "$built/callgrind.log")")
        [[ ${counts[-1]} ]] || fail "$1 failed; see $built/callgrind.log"
    done
    echo $(((counts[1] - counts[0] + 32000) / 64000))
}

suite_verbs() {
    cargo test --workspace --features verbs
    (reuse_verbs_bindings && cargo build --release --features verbs --bin rdmem --example small_puts)
    [[ $(readelf -d "$target/release/rdmem") =~ NEEDED && ! $(readelf -d "$target/release/rdmem") =~ ibverbs ]] ||
        fail "rdmem would not start without libibverbs"
    build_c libibverbs.so.1 stand-in.c -shared -fPIC -pthread -Wl,-soname,libibverbs.so.1
    build_c loop loop.c "$built/libibverbs.so.1"
    local queue verbs command plain slice buf
    queue=$(program rdmem-tests queue) verbs=$(program rdmem-tests verbs) command=$(program rdmem-examples command)
    export LD_LIBRARY_PATH=$built
    passes 1 "$verbs" --ignored --skip rxe::
    passes 1 "$command" --ignored stand_in
    STAND_IN_DEVICES=roce0,roce1 passes 1 "$queue" --ignored verbs
    STAND_IN_DEVICES=cramped0,roce0 passes 1 "$queue" --ignored verbs
    plain=$(instructions_per_put "$built/loop")
    slice=$(instructions_per_put "$target/release/examples/small_puts" slice)
    buf=$(instructions_per_put "$target/release/examples/small_puts" buf)
    echo "instructions for an 8-byte put: $plain by hand, $slice with put_small, $buf from a buffer"
    ((slice - plain <= 60)) || fail "put_small takes more than 60 beyond the hand-written loop"
}
