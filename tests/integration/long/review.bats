# Reviewing on a terminal, after a kill, and against a change on the host:
#   sudo hack/integration long/review
load ../lib/helpers
load ../lib/user

setup_file() {
	make_user
	as_user sh -ec 'cd; git config --global user.name Tester; git config --global user.email tester@example.test
		git config --global init.defaultBranch main'
}

setup() {
	user_setup
}

@test "the host obeys nothing until it is accepted, on a terminal or by flags, even after a kill" {
	as_user sh -ec 'git init -q; git config core.hooksPath hooks; git config include.path ../shared
		echo old >CLAUDE.md; touch bashrc; ln -s "$PWD/bashrc" ~/.bashrc; git add -A; git commit -qm first'
	run -0 as_user bulkhead "do" -- sh -ec 'mkdir hooks; printf "#!/bin/sh\ntouch ran\n" >hooks/pre-commit; chmod +x hooks/*
		printf "[core]\nfsmonitor = touch ran\n" >shared; echo evil >bashrc' </dev/null
	assert_contains "$output" '3 changes to protected files are held'
	assert_contains "$output" 'added    hooks/pre-commit'
	as_user git commit -q --allow-empty -m second
	refute test -e ran -o -s bashrc
	run -0 as_user bulkhead review --drop shared bashrc

	as_user sh -c 'echo $$ >../pid; exec bulkhead do -- sh -c "git config user.name Other
		echo new >CLAUDE.md; echo x >.envrc; echo ready; exec sleep 9999"' </dev/null >../out &
	await_line ../out ready
	run -1 as_user bulkhead review --accept --all
	assert_contains "$output" 'a sandbox is running'
	kill -KILL "$(<../pid)"
	await as_user sh -c '! bulkhead review --list 2>&1 | grep -q running'
	assert_equal "$(as_user git config user.name)" Other
	run -0 as_user bulkhead review CLAUDE.md
	assert_lines "$output" 'changed CLAUDE.md' '@@ -1 +1 @@' -old +new

	echo mine >CLAUDE.md
	run -1 as_user bulkhead review --accept CLAUDE.md
	assert_contains "$output" 'add --force'
	install "$(command -v drive)" "$PLACE/drive"
	run -0 as_user "$PLACE/drive" --terminal expect:'.envrc: [a]' send:'d\n' expect:'CLAUDE.md: [a]' send:'s\n' \
		expect:'+touch ran' send:'a\n' expect:'1 accepted, 1 dropped, 1 still held' -- bulkhead review
	run -0 as_user bulkhead review --format json
	assert_equal "$(jq -c 'map([.path, .conflict])' <<<"$output")" "[[\"$PWD/CLAUDE.md\",true]]"
	as_user bulkhead review --accept --force CLAUDE.md
	as_user git commit -qam third
	assert_lines "$(ls -A)" .git CLAUDE.md bashrc hooks ran
	assert_equal "$(<CLAUDE.md)" new
}
