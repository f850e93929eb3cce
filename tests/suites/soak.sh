# shellcheck shell=bash disable=SC2154
# Runs tests/examples/soak over shared memory, and in the guest over a link that loses packets.

# suite_soak [short] [plants|shm|verbs]...
suite_soak() {
    local part parts=("$@") is_short=0 features=() jobs=() job status=0
    [[ ${1:-} != short ]] || is_short=1 parts=("${@:2}")
    ((${#parts[@]})) || parts=(plants shm verbs)
    [[ $* != short ]] || parts=(shm verbs)
    for part in "${parts[@]}"; do
        [[ $(type -t "soak_part_$part") == function ]] || fail "the parts are plants, shm and verbs, not $part"
        [[ $part != verbs ]] || features=(--features verbs)
    done
    cargo build --workspace --profile test "${features[@]}" --example soak
    # It starts itself again and again, so it needs a copy that no other build replaces.
    soak=$(mktemp "$target/soak-XXXXXX") soak_seed=${RDMEM_SOAK_SEED:-1}
    trap 'rm "$soak"' EXIT
    install "$target/debug/examples/soak" "$soak"
    for part in "${parts[@]}"; do
        ("soak_part_$part" 2>&1 | sed -u "s/^/$part: /") &
        # The short parts run side by side, since the guest takes a while to boot.
        if ((is_short)); then jobs+=($!); else wait $!; fi
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=$?
    done
    return "$status"
}

soak_part_shm() {
    # It gives way to a guest that runs beside it.
    nice "$soak" shm "$((is_short ? 20 : 1200))" "$soak_seed"
}

soak_part_verbs() {
    local seconds=$((is_short ? 20 : 600))
    GUEST_TIMEOUT=$((seconds + 600)) tests/guest bash -ec \
        "$(declare -f with_packet_loss); with_packet_loss \"\$@\"" - "$soak" verbs "$seconds" "$soak_seed"
}

# Runs a command in the guest, and fails unless packets were dropped each way meanwhile.
with_packet_loss() {
    local end counts PATH=$PATH:/usr/sbin:/sbin
    for end in veth0 veth1; do
        tc qdisc add dev "$end" root netem loss 1%
    done
    "$@"
    for end in veth0 veth1; do
        counts=$(tc -s qdisc show dev "$end" | grep -o '[0-9]* pkt (dropped [0-9]*')
        echo "$end sent ${counts/(/and }"
        # An idle link sends a few packets too.
        ((${counts##* } >= 10)) || return
    done
}

# Has the program commit each fault that it looks for, which it must then report in these words.
soak_part_plants() {
    local plant words output
    while read -r plant words; do
        ! output=$("$soak" shm 8 "$soak_seed" "$plant" 2>&1 </dev/null) || fail "the plant $plant went unnoticed"
        grep -m1 "$words" <<<"$output" || fail "the plant $plant gave: $output"
    done <<'END'
byte wrong bytes in a \(get\|read\)
guard wrong bytes in a revoked window
late wrong bytes in a buffer that had come back
lost requests never completed
twice a second completion
letter a notification was lost
message is damaged, lost or repeated
atomic a wrong result of a fetch-add
hang has hung
idle no Syncs since the warm-up
block buffers were never freed
memory KiB of memory has grown
mapping mappings has grown
descriptor descriptors has grown
END
}
