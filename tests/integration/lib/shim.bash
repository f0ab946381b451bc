# For tests of the shim. Load it after helpers.
# shellcheck shell=bash

export SHIM=containerd-shim-bulkhead-v2

shim_pids() {
	ps -eo pid=,state=,args= | awk -v shim="$SHIM" '$2 != "Z" && $3 ~ shim "$" { print $1 }'
}

# Prints the processes, sockets and root file systems that shims hold.
shim_leftovers() {
	leftovers
	shim_pids
	pgrep --list-name stand-in
	find /run/bulkhead-shim -type s 2>/dev/null
	grep -F '/rootfs ' /proc/self/mountinfo
	return 0
}

no_shim_is_left() {
	[[ -z $(shim_leftovers) ]]
}

assert_no_shim_left() {
	AWAIT_S=60 await no_shim_is_left || fail "left behind: $(shim_leftovers)"
}

# kill_daemon NAME: as in a crash.
kill_daemon() {
	local pid
	pid=$(<"$SCRATCH/$1.pid")
	kill -KILL "$pid"
	await is_gone "$pid"
}
