# shellcheck shell=bash disable=SC2154
# Checks that the tests which the manual cites exist, and that CI installs what the README lists.

suite_names() {
    local pages=(docs/scenarios.md) missing
    [[ ! -e docs/audit.md ]] || pages+=(docs/audit.md)
    missing=$(missing_tests "${pages[@]}")
    [[ ! $missing ]] || fail "the manual names tests that do not exist:"$'\n'"$missing"
    # shellcheck disable=SC2016
    [[ $(missing_tests <(echo '`this_test_was_never_written`')) == this_test_was_never_written ]] ||
        fail "a missing test would go unnoticed"
    [[ $(grep -oE '^\| [0-9]+ ' docs/scenarios.md | tr -dc '0-9\n') == "$(seq 30)" ]] || fail "a scenario has no row"
    echo "the $(cited_tests "${pages[@]}" | wc -l) tests that ${pages[*]} name exist"

    local readme
    readme=$(sed -n '/^sudo apt-get install/,/[^\\]$/p' README.md | tr -d '\\\n' | xargs | cut -d' ' -f4-)
    grep -qxF "install $readme" .ci/run || fail ".ci/run does not install just the README's packages for verbs: $readme"
}

# A test's name is a sentence: four words or more in backticks, after any modules.
cited_tests() {
    # shellcheck disable=SC2016
    grep -ohP '`([a-z0-9_]+::)*\K[a-z][a-z0-9]*(_[a-z0-9]+){3,}(?=`)' "$@" | sort -u
}

# The functions of Rust and C, and of the suites, that the pages cite and the tree lacks.
missing_tests() {
    cited_tests "$@" | comm -23 - <(
        git grep --untracked -ohP '\b(fn|void) \K\w+(?=[(<])|^\w+(?=\(\) \{)' -- '*.rs' '*.c' '*.sh' | sort -u
    )
}
