# Protected and hidden files, as a command under `bulkhead do` meets them.

load lib/helpers

# bats test_tags=kvm
@test "what --protect names cannot be changed, replaced or made, and git still commits" {
	mkdir -p work/{docs,scripts}
	cd work
	export GIT_CONFIG_GLOBAL=/dev/null
	git init --quiet
	git config user.name Someone
	git config user.email someone@example.com
	echo kept | tee docs/rules scripts/deploy notes >/dev/null
	ln -s docs/rules AGENTS.md
	listing() { find . -path ./.git/objects -prune -o \( -name config ! -path '*/objects/config' -o -path '*/hooks/*' -o -path './[!.]*' \) -printf '%p %s %m\n' | sort; }
	before=$(listing)
	run -0 --separate-stderr rt "do" --audit ../audit --protect=scripts/deploy \
		--protect={.git/config,.git/hooks,AGENTS.md,CLAUDE.md,.vscode,.bashrc} -- sh -c '
		for attempt in "echo x >>.git/config" "touch .git/hooks/pre-commit" "mv .git aside" "rm AGENTS.md" \
			"echo x >docs/rules" "mv docs aside" "ln scripts/deploy handle" "chmod +x scripts/deploy" \
			"mv notes docs/CLAUDE.md" "mkdir .vscode" "ln -s notes .bashrc"; do
			sh -c "$attempt" 2>/dev/null && echo "could $attempt"
		done
		echo edit >notes && git add . && git commit --quiet --message done &&
			git branch objects/config && git fetch --quiet . "refs/heads/*:refs/remotes/a/b/*" HEAD:refs/remotes/a/b/HEAD &&
			git gc --quiet && echo committed'
	assert_equal "$output" committed
	assert_equal "$(listing)" "$before"
	assert_equal "$(git show HEAD:notes)" edit
	assert_contains "$(<../audit)" "/.git/hooks/pre-commit"
}

@test "secrets are hidden and never overwritten, and the host sees only the changes that it may" {
	mkdir -p work/{app/.vscode,.devcontainer,keys,shared}
	cd work
	export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@example.com}
	echo old | tee .env.{test,edited,example} .devcontainer/.env app/{CLAUDE.md,.vscode/settings.json,code} >/dev/null
	git init --quiet
	git add .
	git commit --quiet --message first
	echo secret | tee .env .env.{shown,edited} .devcontainer/.env keys/id shared/values >/dev/null
	ln -s shared/values .env.local
	run -0 --separate-stderr rt "do" --hide ./keys/ --unhide .env.shown --unprotect .npmrc \
		--unprotect .github/workflows/mine.yml -- sh -ec '
		grep -rl secret . --exclude-dir=.git
		git status --porcelain --untracked-files=no
		echo own >.env; cat .env; mkdir keys; echo own >keys/id
		mkdir -p .github/workflows; echo new | tee .npmrc .github/workflows/mine.yml >.github/workflows/ci.yml
		exec 3<app/CLAUDE.md; echo new >>app/CLAUDE.md; xargs <&3
		cd app/.vscode; git mv ../../app ../../moved; cat settings.json; cd ../..
		git commit --quiet --all --message second; git status --porcelain moved; ls -A moved'
	assert_lines "$output" ./.env.shown own 'old new' old .vscode CLAUDE.md code
	assert_contains "$stderr" "hidden from the sandbox: your edits to .devcontainer/.env, .env, your edits to .env.edited and 1 more (show one with --unhide NAME"
	assert_lines "$(cat .env .env.edited keys/id app/CLAUDE.md .npmrc)" secret secret secret old new
	assert_lines "$(ls .github/workflows)" mine.yml
	refute test -e moved/CLAUDE.md -o -e .bulkhead-held-1/.env.edited.own -o -e .bulkhead-held-1/.devcontainer.dir
	run -125 rt "do" --unprotect .vscod true
	assert_contains "$output" 'neither protected by default nor in the workspace'
}
