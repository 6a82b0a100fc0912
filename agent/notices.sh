#!/usr/bin/env bash
# notices.sh PACKAGE TARGET: prints the licences of all that is linked into that program, once it is built.
set -euo pipefail
shopt -s nullglob nocaseglob

declare -A users texts
# add NAME FILE: many crates share a text, which is printed once.
add() {
    local sum
    sum=$(cksum <"$2")
    users[$sum]+=" $1"
    texts[$sum]=$2
}

add "$1" LICENSE
echo "This program has Rust's standard library (MIT OR Apache-2.0), and these crates:"
crates=$(cargo tree --quiet --locked --package "$1" --target "$2" --edges normal,no-proc-macro --prefix none --format '{p} ({l})')
while read -r name version rest; do
    echo "  $name $version $rest"
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}"/{licen[cs]e,copying,notice}*; do
        [[ ! -f $file ]] || add "$name" "$file"
    done
done < <(grep -v -e '^hybrid' -e '(\*)$' <<<"$crates" | sort -u)

if [[ ${RUSTFLAGS:-} == *+crt-static* && ($2 == *-gnu || $2 == all) ]]; then
    echo "On Linux it also has the GNU C Library (LGPL-2.1-or-later), whose source is at https://www.gnu.org/software/libc/."
    echo "To link the program with another version of that library, build it from its source."
    for file in /usr/share/common-licenses/LGPL-2.[1]; do
        add glibc "$file"
    done
fi

for sum in "${!texts[@]}"; do echo "$sum"; done | sort | while read -r sum; do
    printf '\n======== For%s ========\n\n' "${users[$sum]}"
    cat "${texts[$sum]}"
done
