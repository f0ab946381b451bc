# The command line, against runc: the same output, causes of errors and exit statuses.
load lib/helpers

# The fields of a state document that both runtimes have, with those that vary reduced to their form.
STATE_FIELDS='{id, status, bundle, rootfs, owner, running: (.pid > 0), version: (.ociVersion | type),
	note: .annotations.note, created: (.created | test("^\\d{4}-\\d\\d-\\d\\dT[\\d:.]+Z$"))}'

show_state() {
	rt state "$1" | jq -cS "$STATE_FIELDS"
}

create() {
	rt create --bundle "$BUNDLE" "$@" </dev/null >out 2>err
}

lifecycle() {
	bundle
	shell 'trap "echo hup" HUP; trap "echo usr1" USR1; trap exit TERM; echo up; while :; do sleep 1000 & wait; done'
	spec '.annotations.note = "kept"'
	create --pid-file pid c1
	show_state c1
	assert_equal "$(cat pid && echo .)" "$(rt state c1 | jq .pid)."
	try cat out
	try rt create --bundle "$BUNDLE" c1
	try rt resume c1

	# Edits after create have no effect.
	args false
	try rt start c1
	await_line out up
	show_state c1
	rt list --format json | jq -cS ".[] | $STATE_FIELDS"
	rt list | awk '{ print $1, $3, $4, $6 }'
	try rt list -q
	try rt start c1
	try rt delete c1
	try rt kill c1 NOSUCH
	try rt kill c1 sighup
	await_line out hup
	try rt kill c1 10
	await_line out usr1

	try rt pause c1
	show_state c1
	try rt pause c1
	try rt exec c1 true
	try rt delete c1
	try rt resume c1
	try rt resume c1

	try rt kill c1
	await has_status c1 stopped
	show_state c1
	try rt kill c1
	try rt kill --all c1 KILL
	try rt start c1
	try rt exec c1 true
	try rt pause c1
	try rt delete c1
	try rt delete c1
	try rt delete --force c1
	cat out err
}

# bats test_tags=kvm
@test "every command answers as runc does in every state of a container" {
	same_as_runc lifecycle
}

without_a_container() {
	local command
	for command in state start kill delete pause resume ps events; do
		try rt "$command" absent
	done
	try rt exec absent true
	try rt update --memory 100000000 absent
	# Later releases of runc refuse to list a root that is not there yet.
	if [[ $RUNTIME == runc ]]; then mkdir -p "$STATE"; else rm -rf "$STATE"; fi
	try rt list --format json
	try rt list --quiet
	rt list | xargs
	for command in 'state' 'state a b' 'start' 'create' 'create a/b' 'create ..' 'kill' 'list --format xml' \
		'create --no-such-flag a' '--log-format xml list' 'create --bundle /absent a'; do
		# shellcheck disable=SC2086
		try rt $command | tail -n 1
	done
	try rt create a
}

@test "commands fail as runc's do when there is no such container" {
	same_as_runc without_a_container
}

bad_programs() {
	bundle
	touch "$ROOTFS/plain"
	for program in /absent /plain /etc; do
		args "$program"
		try rt create --bundle "$BUNDLE" c1
	done | edit_runcs 's/is a directory/permission denied/'
	args true
	spec '.process.terminal = true'
	try rt create --bundle "$BUNDLE" c1
	spec '.process.terminal = false'
	try rt create --bundle "$BUNDLE" --console-socket /absent c1
	try rt list --quiet
}

@test "create refuses what runc refuses, for the same cause" {
	same_as_runc bad_programs
}

execs() {
	bundle
	spec '.process.env += ["FROM=spec", "BOTH=spec"] | .process.noNewPrivileges = true'
	launch c1
	try rt exec c1 sh -c 'echo $FROM $BOTH $HOME $PWD; id; hostname; cat /proc/1/comm'
	try rt exec -e BOTH=flag -e=NEW=1 --cwd /tmp -u 7:8 -g 9 -g 10 c1 sh -c 'echo $FROM $BOTH $NEW $PWD; id'
	try rt exec --cap CAP_SYS_ADMIN --no-new-privs c1 grep -E '^(Cap|NoNewPrivs)' /proc/self/status
	try rt exec --no-new-privs=false c1 grep NoNewPrivs /proc/self/status
	try rt exec c1 echo --detach -t ''
	try rt exec c1 cat <<<'from stdin'
	try rt exec c1 sh -c 'echo complaint >&2; exit 3'
	try rt exec c1 absent
	try rt exec c1 /etc/passwd
	try rt exec --cwd /absent c1 true
	try rt exec c1 | edit_runcs 's/exec args/process args/'

	jq '.process | .args = ["sh", "-c", "echo $ONLY; id -u"] | .env += ["ONLY=file"] | .user.uid = 5' \
		"$BUNDLE/config.json" >process.json
	try rt exec --process process.json c1

	rt exec --detach --pid-file exec.pid c1 sh -c 'echo detached; exec sleep 1000' </dev/null >exec.out 2>&1
	await_line exec.out detached
	rt ps --format json c1 | jq -c --argjson init "$(<c1.pid)" --argjson exec "$(<exec.pid)" \
		'sort == ([$init, $exec] | sort)'
	rt ps c1 | awk 'NR == 1 { print $1, $2, $3, $NF } / sleep 1000$/ { print "listed" }'

	try rt delete --force c1
	await is_gone "$(<exec.pid)"
}

@test "exec and ps take runc's flags and give runc's results" {
	same_as_runc execs
}

@test "what runc would ignore beside exec --process is honoured, and beside ps is refused" {
	bundle
	launch c1
	jq '.process | .env += ["FROM=file"]' "$BUNDLE/config.json" >process.json
	run -0 rt exec --process process.json --user 7 --cwd /tmp c1 sh -c 'echo $FROM $(id -u) $PWD'
	assert_equal "$output" 'file 7 /tmp'
	run -1 rt ps c1 -ef --forest
	assert_contains "$output" --forest
}

deletions() {
	bundle
	shell 'touch /ran'
	create --pid-file pid c1
	try rt delete c1
	await is_gone "$(<pid)"
	try test -e "$ROOTFS/ran"

	try rt run --keep --bundle "$BUNDLE" c1
	show_state c1
	try rt delete c1

	args sleep 100000
	launch c1
	rt pause c1
	try rt delete --force c1
	try rt list --quiet
}

@test "delete ends a created container and, by force, a paused one; run --keep keeps its state" {
	same_as_runc deletions
}

logs() {
	try rt --log log.json --log-format json start absent
	try rt -log=log.json -log-format=json state absent
	jq -c '[.level, (.msg | sub(".*: "; "")), (.time | test("^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d:\\d\\d"))]' log.json
	try rt --log log.txt start absent
	grep -c 'level=error msg=.*container does not exist' log.txt
}

@test "errors go to the log, in either format, and to stderr" {
	same_as_runc logs
}

specs() {
	try rt spec
	jq -cS '{root, mounts, process: (.process | {args, cwd, env, terminal, user})}' config.json
	try rt spec | tail -n 1
}

@test "spec writes what runc's does, and overwrites nothing" {
	same_as_runc specs
}

@test "--version has the lines that Docker parses" {
	run -0 bulkhead --version
	[[ ${lines[0]} =~ ^bulkhead\ version\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
	assert_equal "$(grep -c version <<<"$output")" 1
	assert_contains "$output" $'\nspec: 1.'
}

@test "runc's containers in the same root are left alone" {
	bundle
	RUNTIME=runc launch theirs
	run -0 rt list --quiet
	assert_equal "$output" ''
	run -1 rt create --bundle "$BUNDLE" theirs
	run rt delete --force theirs
	RUNTIME=runc has_status theirs running
	RUNTIME=runc delete_all
}
