# Protected files, as a command under `bulkhead do` meets them.

load lib/helpers

# bats test_tags=kvm
@test "protected files cannot be changed, replaced or made, and git still commits" {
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
	run -0 --separate-stderr rt "do" --audit ../audit --protect scripts/deploy -- sh -c '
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
