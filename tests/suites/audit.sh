# shellcheck shell=bash disable=SC2154
# Keeps the table of modules in docs/audit.md true to the source.

# suite_audit [update]
suite_audit() {
    local page=docs/audit.md counted
    counted=$(count_modules | awk -F' *[|] *' -v OFS=' | ' '
        NR == FNR { counts["`" $1 "`"] = $2 OFS $3 OFS $4; next }
        /^\| Module / { inside = 1 }
        !/^\|/ { inside = 0 }
        inside && /^\| `/ { print "| " $2, $3, counts[$2] " |"; delete counts[$2]; next }
        { print }
        END { for (name in counts) print "no row for " name }' - "$page")
    [[ ${1:-} != update ]] || echo "$counted" >"$page"
    diff "$page" - <<<"$counted" || fail "$page is out of date; read the change, then run tests/run audit update"
    # An exception for a whole folder would reach files that nobody has counted.
    ! git grep --untracked -n '^#!\[expect(unsafe_code' -- 'core/src/*/mod.rs' core/src/lib.rs :!core/src/{mock,models,racy} ||
        fail "make each exception to deny(unsafe_code) for one file or one item"
    ! git grep --untracked -n 'allow(unsafe_code' -- core/src :!core/src/{mock,models} ||
        fail "write expect(unsafe_code), which fails once it is not needed"
    grep -qxF '#![deny(unsafe_code)]' core/src/lib.rs || fail "the core does not deny unsafe code"
    grep -F "| \`all\`" "$page"
}

# Prints, for each module of the core: name | code lines | files with unsafe code of all | uses of the word.
count_modules() {
    git ls-files -co --exclude-standard 'core/src/*.rs' :!core/src/{mock,models} | xargs awk -v OFS=' | ' '
        function add(counts, number) { counts[name] += number; counts["all"] += number }
        FNR == 1 { split(FILENAME, path, "[/.]"); name = path[3]; add(files, 1); in_tests = has_unsafe = 0 }
        /^mod (tests|models) \{/ { in_tests = 1; add(lines, -1) }
        in_tests || /^ *(\/\/|$)/ { next }
        { add(lines, 1); sub(/\/\/.*/, ""); found = gsub(/(^|[^a-z_])unsafe([^a-z_]|$)/, ""); add(uses, found) }
        found && !has_unsafe++ { add(unsafe_files, 1) }
        END { for (name in lines) print name, lines[name], unsafe_files[name] + 0 " of " files[name], uses[name] + 0 }'
}
