# A day's work with real git and npm, by a user who is not root, and the review of what it leaves.

load lib/helpers
load lib/user

setup_file() {
	make_user
	as_user sh -ec 'cd; git config --global user.name Tester; git config --global user.email tester@example.test
		git config --global init.defaultBranch main'
}

setup() {
	user_setup
}

# A project with two branches, a hook, a remote, a library and a dependency that ships editor files.
make_project() {
	as_user sh -ec 'git init -q; mkdir .vscode hooks package package/.vscode
		printf "node_modules\n/local\n" >.gitignore; echo "#!/bin/sh" >hooks/pre-commit; chmod +x hooks/pre-commit
		echo "{\"name\": \"dep\", \"version\": \"1.0.0\"}" | tee package/package.json package/CLAUDE.md package/.vscode/tasks.json
		tar -czf dep.tgz package; rm -r package; echo {} >package.json
		npm install --offline --no-audit --package-lock-only ./dep.tgz
		for v in 1 2; do echo $v | tee CLAUDE.md >.vscode/settings.json; git add -A; git commit -qm v$v; git branch v$v; done
		git init -q --bare local/origin.git; git remote add origin "$PWD/local/origin.git"; git config core.hooksPath hooks
		git worktree add -q local/spare; git init -q local/lib; git -C local/lib commit -q --allow-empty -m lib' >/dev/null
}

@test "a day's work with git and npm leaves only a changed hook to review" {
	make_project
	run -0 as_user bulkhead "do" -- sh -ec 'test "$(id -u)" != 0
		npm ci --offline --no-audit --no-fund --no-update-notifier --silent; test -s node_modules/dep/.vscode/tasks.json
		rm -rf node_modules
		git switch -qc topic v1; grep -qx 1 CLAUDE.md; echo code >code; git add code; git commit -qm code
		git rebase -q main; grep -qx 2 CLAUDE.md
		git -c protocol.file.allow=always submodule -q add "$PWD/local/lib" lib; git commit -qm lib
		git switch -q main; git merge -q --no-ff -m merge topic; git push -qu origin main
		git worktree add -q local/old v1; git worktree remove local/spare
		git init -q local/new; git clone -q --bare local/lib local/copy.git; git clone -q local/copy.git local/clone
		git checkout -q v1 -- .vscode; git commit -qm settings; git status --porcelain
		echo "touch ran" >>hooks/pre-commit' </dev/null
	assert_contains "$output" '1 change to a protected file is held'
	as_user hooks/pre-commit
	refute test -e ran
	run -0 as_user bulkhead review
	assert_contains "$output" '+touch ran'
	as_user bulkhead review --drop hooks/pre-commit
	assert_equal "$(find . -name '.bulkhead*' -o -name node_modules -o -path ./local/spare -o ! -user "$USER_ID")" ''
	run -0 as_user sh -ec 'for tree in . lib local/old local/new local/clone; do git -C $tree status --porcelain; done
		cat CLAUDE.md .vscode/settings.json local/old/CLAUDE.md
		git log -1 --format=%s @{upstream}; git -C local/copy.git config core.bare'
	assert_lines "$output" 2 1 1 merge true
}
