# The guest's wall clock follows the host's. Only the lab's clock is ever changed.
load lib/helpers

setup() {
	common_setup
	bundle
	cc -static -o "$ROOTFS/clock" "$LIB/clock.c"
}

teardown() {
	[[ -z ${BULKHEAD_LAB-} ]] || "$ROOTFS/clock" tick 10000
	common_teardown
}

# Starts a container that answers each line with its wall time and its monotonic time.
start_teller() {
	args /clock tell
	mkfifo questions answers
	rt run --bundle "$BUNDLE" c1 <questions >answers &
	exec 7>questions 8<answers
	await is_ahead_by_s 0
}

# is_ahead_by_s SECONDS: a slow answer cannot fail it, and a quick one shows an error of 50 ms.
is_ahead_by_s() {
	local before=${EPOCHREALTIME/./} wall monotonic
	echo >&7
	read -r wall monotonic <&8
	((monotonic >= ${LAST_MONOTONIC:-0})) || echo "$monotonic" >went-back
	LAST_MONOTONIC=$monotonic
	wall=$((wall - $1 * 1000000))
	((before - 50000 <= wall && wall <= ${EPOCHREALTIME/./} + 50000)) && [[ ! -e went-back ]]
}

stop_teller() {
	exec 7>&- 8<&-
	await has_gone
}

has_gone() {
	[[ -z $(rt list --quiet) ]]
}

@test "the clock is the host's after a pause, unless a container has set it" {
	start_teller
	rt pause c1
	rt resume c1
	is_ahead_by_s 0

	rt exec --cap CAP_SYS_TIME c1 /clock step 1000
	rt pause c1
	rt resume c1
	is_ahead_by_s 1000
	stop_teller
}

# bats test_tags=lab
@test "the clock follows the host's steps and drift, and keeps a container's offset until a step" {
	local step
	[[ -n ${BULKHEAD_LAB-} ]] || skip "it changes the host's clock, so it needs the lab"
	start_teller
	for step in 100 -100; do
		"$ROOTFS/clock" step $step
		await is_ahead_by_s 0
	done

	rt exec --cap CAP_SYS_TIME c1 /clock step 1000
	"$ROOTFS/clock" tick 10500
	sleep 10 # in which the host gains half a second
	await is_ahead_by_s 1000
	"$ROOTFS/clock" tick 10000

	rt pause c1
	"$ROOTFS/clock" step 1
	rt resume c1
	await is_ahead_by_s 0
	stop_teller
}
