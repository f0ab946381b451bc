# bulkhead diff and bulkhead undo with real git, for a user and under sudo:
#   sudo hack/integration long/undo
load ../lib/helpers
load ../lib/user

setup_file() {
	make_user
}

setup() {
	common_setup
}

describe_tree() {
	find . -printf '%p %y %m %U:%G %l\n' -type f -printf '%T@ ' -exec cksum {} \; | sort
}

REPOSITORY='git init -q -b main . && git config user.name Tester && git config user.email tester@example.org &&
	mkdir src && echo one >src/a && echo notes >notes && git add . && git commit -qm first && echo draft >untracked'

@test "undo brings back a repository that the command removed, for a user who is not root" {
	user_setup
	as_user sh -ec "$REPOSITORY"
	before=$(describe_tree)
	run -1 as_user bulkhead undo
	assert_contains "$output" "no run of \`bulkhead do\` is recorded for $PWD"

	as_user bulkhead "do" -- sh -ec 'rm -rf .git untracked; sed -i s/one/two/ src/a; mv notes src
		mkdir -p cache/sealed; touch cache/sealed/file; chmod 0 cache/sealed cache'
	run -0 --separate-stderr as_user bulkhead diff
	assert_contains "$output" $'changed src/a\n@@ -1 +1 @@\n-one\n+two'
	assert_contains "$output" $'removed untracked (mode 644)\n-draft'
	assert_contains "$output" 'in .git/: 0 added, 0 changed'
	as_user bulkhead review --accept --all
	[[ ! -e .git ]]
	run -0 --separate-stderr as_user bulkhead diff --names --workspace src .
	assert_lines "$output" 'changed src/a' 'added src/notes'
	run -0 as_user bulkhead undo --dry-run
	assert_contains "$output" 'would restore .git/HEAD'

	run -0 as_user bulkhead undo
	assert_contains "$output" 'Undid run 1 (sh -ec rm -rf .git'
	assert_equal "$(describe_tree)" "$before"
	as_user git fsck
	run -0 as_user bulkhead undo
	assert_contains "$output" 'has been undone'
}

@test "under sudo, nothing in the workspace becomes root's, and undo names each later change" {
	user_setup
	as_user sh -ec "$REPOSITORY; head -c 2M /dev/zero >big"
	run -0 rt "do" --undo-limit 1m -- sh -ec 'echo two >src/a; echo more >>notes; git commit -qam second
		git config core.pager cat; git init -q inner; echo new >CLAUDE.md
		rm big untracked; sudo sh -c "mkdir built; touch built/file"'
	assert_contains "$output" 'undo cannot put back big: the run passed the cap of 1MiB'
	rt review --accept CLAUDE.md
	assert_equal "$(find . ! -user "$USER_ID" -o ! -group "$USER_ID")" ''

	as_user sh -ec 'git status >/dev/null; echo mine >>notes'
	after=$(describe_tree)
	run -1 rt undo
	assert_contains "$output" 'notes was changed after the run'
	assert_contains "$output" 'cannot put back big: it was not saved'
	assert_equal "$(describe_tree)" "$after"
	run -1 rt undo --keep
	assert_contains "$output" 'kept notes, which was changed after the run'
	assert_lines "$(cat notes src/a untracked && as_user git log --format=%s)" notes more mine one draft first
	run -1 rt undo --force
	assert_contains "$output" 'overwrote notes, which was changed after the run'
	assert_equal "$(as_user git status --porcelain)" '?? untracked'
	assert_equal "$(find . ! -user "$USER_ID" -o ! -group "$USER_ID")" ''
}
