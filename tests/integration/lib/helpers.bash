# What every integration test loads, with `load lib/helpers`. hack/integration runs each file in
# namespaces of its own; each test starts in an empty folder, and must leave nothing behind.
# shellcheck shell=bash

bats_require_minimum_version 1.8.0
: "${SCRATCH:?run the tests with hack/integration}" "${CGROUP:?}"

LIB=${BASH_SOURCE[0]%/*}
TOP=${LIB%/tests/*}
PATH=$LIB/bin:$PATH
RUNTIME=bulkhead
# A supervisor's stderr leads nowhere. Jailed programs have no environment, and report in the log.
export ASAN_OPTIONS=log_path=$SCRATCH/sanitizer UBSAN_OPTIONS=log_path=$SCRATCH/sanitizer:print_stacktrace=1
# shellcheck source=assert.bash
. "$LIB/assert.bash"
# shellcheck source=bundle.bash
. "$LIB/bundle.bash"

# Limits bats's stack traces to the tests' own files. It takes one before every command, which makes
# the helpers many times slower.
trace_only_tests() {
	trap '[[ $BASH_SOURCE == "$LIB"/* || $BASH_SOURCE == "$BATS_ROOT"/lib*/bats* ]] || bats_debug_trap "$BASH_SOURCE"' DEBUG
}

# A file that defines setup or teardown itself calls these from them.
common_setup() {
	trace_only_tests
	cd "$BATS_TEST_TMPDIR" || return
	STATE=$BATS_TEST_TMPDIR/state
}

common_teardown() {
	delete_all
	assert_nothing_left && assert_no_sanitizer_report
}

assert_no_sanitizer_report() {
	local reports=("$SCRATCH"/sanitizer.*)
	[[ -e ${reports[0]} ]] || return 0
	cat "${reports[@]}"
	rm "${reports[@]}"
	return 1
}

setup() {
	common_setup
}

teardown() {
	common_teardown
}

# fixture FUNCTION [ARGUMENT...]: calls a function of hack/lib/fixtures.sh.
fixture() {
	bash -c '. "$0/hack/lib/common.sh"; . "$0/hack/lib/fixtures.sh"; "$@"' "$TOP" "$@"
}

# The runtime, with this test's state folder and without bats's own descriptors.
rt() {
	"$RUNTIME" --root "$STATE" "$@" 3>&- 4>&-
}

# launch ID: starts the bundle in the background, with its output in ID.out and ID.err.
launch() {
	rt run --detach --bundle "$BUNDLE" --pid-file "$1.pid" "$@" </dev/null >"$1.out" 2>"$1.err" ||
		fail "launch $1: $(<"$1.err")"
}

status_of() {
	rt state "$1" | sed -n 's/^  "status": "\(.*\)",$/\1/p'
}

# has_status ID STATUS, for await.
has_status() {
	[[ $(status_of "$1") == "$2" ]]
}

delete_all() {
	local id
	[[ -d $STATE ]] || return 0
	for id in $(rt list --quiet); do
		rt delete --force "$id"
	done
}

# Prints the pid and name of every live process of bulkhead's, QEMU included.
our_processes() {
	ps -eo pid=,state=,comm= | awk '$2 != "Z" && $3 ~ /^(bulkhead|qemu-system)/ { print $1, $3 }'
}

# pid_of NAME: those of them whose names start so.
pid_of() {
	our_processes | awk -v name="$1" 'index($2, name) == 1 { print $1 }'
}

# Prints the processes, mounts, cgroups and state that containers hold.
leftovers() {
	our_processes
	grep -F " $BATS_TEST_TMPDIR/" /proc/self/mountinfo
	find /sys/fs/cgroup{,/*}"$CGROUP/$BATS_SUITE_TEST_NUMBER".* -maxdepth 0 2>/dev/null
	find "$STATE" -mindepth 1 -maxdepth 1 -not -name '.*' 2>/dev/null
	return 0
}

nothing_is_left() {
	[[ -z $(leftovers) ]]
}

assert_nothing_left() {
	AWAIT_S=20 await nothing_is_left || fail "left behind: $(leftovers)"
}

# try COMMAND...: for same_as_runc. Prints the command's output, the message of its error, and its
# status. The words before an error's cause are each runtime's own, so only the cause is kept.
try() {
	local status=0
	echo "\$ $*"
	"$@" >try.out 2>try.err || status=$?
	cat try.out
	sed -E '/^time=/ { s/.* msg="(.*)"$/\1/; s/\\"/"/g }; s/.*: //; s/^/stderr: /; s/ (runc|bulkhead) / RUNTIME /' try.err
	rm try.out try.err
	echo "status $status"
}

# same_as_runc FUNCTION [ARGUMENT...]: runs a function under runc and under bulkhead, each time in
# the same empty folder, and fails if what they print differs. Leaves that in $output.
same_as_runc() {
	local RUNTIME folder=$BATS_TEST_TMPDIR/case
	for RUNTIME in runc bulkhead; do
		echo "under $RUNTIME:"
		rm -rf --one-file-system "$folder"
		mkdir "$folder"
		cd "$folder" || return
		"$@" >"$folder.$RUNTIME"
		delete_all
	done
	cd "$BATS_TEST_TMPDIR" || return
	[[ -s $folder.runc ]] || fail "$1 printed nothing to compare"
	diff -u "$folder.runc" "$folder.bulkhead" || return
	output=$(<"$folder.bulkhead")
}

# edit_runcs SCRIPT: for same_as_runc, where runc's releases or runs disagree. Copies stdin, and under
# runc edits it with sed.
edit_runcs() {
	if [[ $RUNTIME == runc ]]; then sed -E "$1"; else cat; fi
}

# settings FILTER: gives this test a copy of the settings file, edited by jq.
settings() {
	local edited
	edited=$(jq "$@" <"${BULKHEAD_CONFIG:-/etc/bulkhead/config.json}") || return
	export BULKHEAD_CONFIG=$BATS_TEST_TMPDIR/settings.json
	echo "$edited" >"$BULKHEAD_CONFIG"
}

# vm_pids: the processes that run guests and their devices.
vm_pids() {
	our_processes | awk '$2 ~ /^(bulkhead-vm|qemu)/ { print $1 }'
}

host_boot_id() {
	cat /proc/sys/kernel/random/boot_id
}
