# For tests of checkpoints through the CLI. Load it after helpers.
# shellcheck shell=bash disable=SC2016

# counter_bundle [SCRIPT]: a shell that runs the script, and then counts SIGUSR1 in its memory, and
# notes each in an open file and on a tmpfs.
counter_bundle() {
	bundle
	shell "${1-}"'
		exec 7>>/tmp/log; n=0
		trap "n=\$((n + 1)); echo \$n >&7; echo -n . >>/dev/shm/dots; echo count \$n \$(cat /dev/shm/dots)" USR1
		echo ready; while :; do sleep 100000 & wait $!; kill $!; done'
}

launch_counter() {
	launch c0
	await_line c0.out '^ready'
}

# count ID EXPECTED
count() {
	rt kill "$1" USR1
	await_line "$1.out" "^count $2 \\.{$2}$"
}

# restore ID [OPTION...]
restore() {
	rt restore --detach --bundle "$BUNDLE" "${@:2}" "$1" </dev/null >"$1.out" 2>"$1.err" || fail "$(<"$1.err")"
}
