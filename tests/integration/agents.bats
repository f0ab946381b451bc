# What a coding agent finds under bulkhead do: the user's tools, their repository and their profiles.

load lib/helpers

setup() {
	common_setup
	mkdir home
	cd home || return
	export HOME=$PWD
	unset XDG_CONFIG_HOME
	git config --global user.name 'A Name'
	git config --global user.email a@example.test
	git init --quiet project
}

# program PATH SCRIPT
program() {
	install -D <(printf '#!/bin/sh\n%s\n' "$2") "$1"
}

@test "a profile's command finds the user's tools, /etc and git's author, and no credentials" {
	program .cargo/bin/cargo 'echo cargo'
	program .nvm/versions/node/v1.0.0/lib/node_modules/agent/cli 'echo agent'
	install -D /dev/null .nvm/versions/node/v1.0.0/etc/npmrc
	mkdir .nvm/versions/node/v1.0.0/bin
	ln -s ../lib/node_modules/agent/cli .nvm/versions/node/v1.0.0/bin/agent
	echo SECRET | tee .cargo/credentials.toml .npmrc .nvm/versions/node/v1.0.0/etc/npmrc >/dev/null
	git config --global http.extraHeader 'Authorization: SECRET'
	rt profile save base --env FROM=base --env BOTH=base
	rt profile save mine --profile base -- bash -c '
		echo "$FROM $BOTH $0"; cargo; bash -lc agent; getent services ssh | xargs
		git commit --quiet --allow-empty -m made
		echo changed >~/.cargo/bin/cargo
		grep -rs SECRET ~ /etc/git*; git config --list | grep SECRET; true'
	cd project
	PATH=$HOME/.cargo/bin:$HOME/.nvm/versions/node/v1.0.0/bin:$PATH \
		run -0 rt "do" --profile mine --env BOTH=flag -- --added
	assert_lines "$output" 'base flag --added' cargo agent 'ssh 22/tcp'
	assert_equal "$(git log --format='%an <%ae>')" 'A Name <a@example.test>'
	assert_equal "$(../.cargo/bin/cargo)" cargo
}

@test "git commits from a subfolder of a linked worktree, and the rest of it stays as it was" {
	mkdir project/part
	echo old | tee project/{top,part/file} >/dev/null
	git -C project add .
	git -C project commit --quiet -m first
	git -C project worktree add --quiet ../tree
	git -C project worktree add --quiet ../other
	echo private >tree/notes
	cd tree/part
	run -0 --separate-stderr rt "do" -- sh -ec 'pwd; git status --short; ls ..
		echo new >file; git commit --quiet --all -m second; git worktree prune
		echo new >../top; echo true >~/project/.git/hooks/pre-push; test ! -e ~/project/top'
	assert_lines "$output" "$PWD" part top
	assert_lines "$(git -C ../../project show --format=%s --name-only tree | grep .)" second part/file
	assert_lines "$(cat file ../top ../notes)" new old private
	test ! -e ../../project/.git/hooks/pre-push
	git -C ../../other status
}

@test "profiles are saved, listed and removed, and none is read from the workspace" {
	run -0 rt profile save mine --allow a.test --mount project -- true
	jq '.description = "kept"' "$output" >edited
	mv edited "$output"
	rt profile save mine --allow b.test --mount project
	assert_equal "$(rt profile show mine | jq -c '[.description, .flags[]]')" \
		"[\"kept\",\"--allow=b.test\",\"--mount=$HOME/project\"]"
	assert_lines "$(rt profile list | awk '{print $1, $2}')" \
		'NAME SOURCE' 'mine yours' {claude,codex,packages}' shipped'
	rt profile save all --profile claude --profile codex --profile packages
	for bad in '--allow a..b' '--memory lots' '--publish none' '--profile missing' '--workspace .'; do
		# shellcheck disable=SC2086
		run -1 rt profile save bad $bad
		assert_contains "$output" "${bad%% *}"
	done
	rt profile remove all
	run -125 rt "do" --workspace project --profile all true
	assert_contains "$output" 'there is no profile "all"'

	mv .config project/settings
	ln -s project/settings .config
	run -125 rt "do" --workspace project --profile mine true
	assert_contains "$output" 'lies in a folder that the sandbox can write'
}
