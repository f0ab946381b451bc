# The same work on protected files, in a sandbox and outside it:
#   sudo hack/integration long/held
load ../lib/helpers

make_project() (
	mkdir -p "$1"/{.github/workflows,pkg/.vscode}
	cd "$1" || return
	git init --quiet --initial-branch main
	for version in 1 2; do
		echo $version | tee CLAUDE.md .github/workflows/ci.yml pkg/{.vscode/tasks.json,.npmrc,code} >.env.test
		git add --all
		git commit --quiet --message $version
		git branch v$version
	done
)

@test "git, tar and cp do in a sandbox exactly what they do outside" {
	cat >job <<-'END'
		export GIT_CONFIG_GLOBAL=/dev/null GIT_EDITOR=true LC_ALL=C
		export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com GIT_AUTHOR_DATE=2020-01-01T00:00Z
		export GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com GIT_COMMITTER_DATE=2020-01-01T00:00Z
	END
	# shellcheck disable=SC1091
	. ./job
	cat >>job <<-'END'
		exec 2>&1
		set -e
		git switch -qc topic v1; echo mine >CLAUDE.md; git commit -qam mine
		git rebase main >/dev/null 2>&1 || git status --porcelain
		echo both >CLAUDE.md; git add -A; git rebase --continue >/dev/null 2>&1
		git mv pkg lib; git commit -qm move; git switch -q main; ls -AR pkg; git merge -q topic
		git init -q --bare -b main a.git; git remote add a ./a.git; git push -qu a main
		mv a.git b.git; git clone -q b.git clone; git -C clone status --porcelain; rm -rf b.git
		git worktree add -q one v1; git worktree move one two; git -C two status --porcelain; git worktree remove two
		git -c protocol.file.allow=always submodule -q add "$PWD/clone" sub; git commit -qm sub
		git mv sub module; git -C module status --porcelain; git submodule -q deinit -f module
		tar -cf all.tar .github lib; tar -xf all.tar; cp -a .github copy; cp -a copy/. .github
		chmod -R u+w .; chown -R "$(id -u)" .; sed -i s/2/3/ .github/workflows/ci.yml; git status --porcelain
		git clean -qffdx; mv .git aside; mv aside .git; git fsck --no-dangling
		rm -rf .git .gitmodules; git init -q -b main; git add -A; git commit -qm again; git log --format=%T
		find . -name objects -prune -o -printf '%p %y %m\n' | sort
	END
	make_project outside
	make_project inside
	(cd outside && sh ../job) >expected
	rt "do" --workspace inside -- sh -c "$(<job)" >found
	diff expected found
	assert_lines "$(cat inside/{CLAUDE.md,.github/workflows/ci.yml,pkg/.npmrc})" 2 2 2
}
