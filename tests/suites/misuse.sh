# shellcheck shell=bash disable=SC2154
# Checks that each misuse in tests/examples/misuse.rs fails to compile, with its own error.

suite_misuse() {
    local cases=tests/examples/misuse.rs library code expected found count=0
    library=$(cargo test -p rdmem-tests --example misuse --no-run --message-format json-render-diagnostics |
        grep -o '[^"]*/librdmem_linux-[0-9a-f]*\.rlib')
    # One code at a time, since an error can hide those of later passes.
    while read -r code; do
        expected=$(grep -nE "// $code(: .*)?$" "$cases" | sed "s/:.*/ error[$code]/")
        found=$(sed "s|.*// $code:||" "$cases" |
            { rustc - --edition 2024 --emit metadata --out-dir "$target/misuse" --error-format short -A warnings \
                --extern "rdmem_linux=$library" -L "${library%/*}" 2>&1 || true; } |
            sed -n 's/^<anon>:\([0-9]*\):[0-9]*: \(error[^:]*\).*/\1 \2/p' | sort -n | uniq)
        diff <(echo "$expected") <(echo "$found") ||
            fail "in $cases, '<' marks a line that lacks its error, and '>' an error that is not expected"
        count=$((count + $(wc -l <<<"$expected")))
    done < <(grep -o '// E[0-9]\{4\}' "$cases" | cut -c4- | sort -u)
    ((count > 0)) || fail "$cases has no misuse"
    echo "all $count misuses are refused"
}
