# Assertions that say what they saw, and waiting.
# shellcheck shell=bash

fail() {
	echo "$*" >&2
	return 1
}

# assert_equal ACTUAL EXPECTED
assert_equal() {
	[[ $1 == "$2" ]] || fail "expected: $2"$'\n'"  actual: $1"
}

# assert_contains TEXT PART
assert_contains() {
	[[ $1 == *"$2"* ]] || fail "expected to find: $2"$'\n'"in: $1"
}

# assert_lacks TEXT PART
assert_lacks() {
	[[ $1 != *"$2"* ]] || fail "expected not to find: $2"$'\n'"in: $1"
}

# assert_lines TEXT LINE...: the text is exactly these lines.
assert_lines() {
	assert_equal "$1" "$(printf '%s\n' "${@:2}")"
}

# refute [-STATUS] COMMAND...: the command exits with that status, by default 1. STATUS may be a
# pattern. Any other status means that it broke, as grep's 2 does. A bare `! COMMAND` never fails a test.
refute() {
	local expected=1 actual=0
	[[ $1 != -* ]] || { expected=${1#-} && shift; }
	"$@" || actual=$?
	# shellcheck disable=SC2053
	[[ $actual == $expected ]] || fail "expected status $expected, not $actual: $*"
}

# await COMMAND...: tries the command until it succeeds, for at most AWAIT_S seconds.
await() {
	local deadline=$((SECONDS + ${AWAIT_S:-120}))
	until "$@"; do
		((SECONDS < deadline)) || fail "gave up waiting for: $*" || return
		sleep 0.1
	done
}

# await_line FILE REGEX
await_line() {
	await grep -qsE -- "$2" "$1" || fail "$1 holds: $(cat "$1")"
}

is_gone() {
	[[ ! -e /proc/$1 || $(ps -o state= -p "$1") == Z ]]
}

now_ms() {
	echo $((${EPOCHREALTIME/./} / 1000))
}
