# The code interpreter of bulkhead serve, with E2B's SDK. It runs in a chroot, since a guest under
# emulation would take minutes. long/serve-templates.bats runs it in a guest.

load lib/helpers
load lib/serve

teardown() {
	[[ -z ${INTERPRETER-} ]] || kill -KILL "$INTERPRETER"
	cat interpreter.log 2>/dev/null || true
}

# start_interpreter FOLDER: all that it starts ends with INTERPRETER.
start_interpreter() {
	mkdir root upper work
	# shellcheck disable=SC2016
	unshare --mount --pid --kill-child bash -ec '
		mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
		mkdir -p root/{dev/pts,opt,proc,root,tmp}
		cp -a /dev/{fd,null,urandom} root/dev
		mount -t devpts -o ptmxmode=666 devpts root/dev/pts
		ln -s pts/ptmx root/dev
		mount -t proc proc root/proc
		cp -r "$2" root/opt
		printf "LASTING=a b\0" >root/dev/.bulkhead-env
		env -i HOME=/root LANG=C.UTF-8 PATH=/usr/bin:/bin "$(command -v chroot)" root python3 /opt/interpreter/server.py
		exec sleep infinity' - "$1" "$TOP/cmd/bulkhead-serve/templates/interpreter" &>interpreter.log 3>&- 4>&- &
	INTERPRETER=$!
	disown
	export E2B_API_URL=http://127.0.0.1:49999 E2B_API_KEY=e2b_00 E2B_DOMAIN=localhost
	export E2B_SANDBOX_URL=$E2B_API_URL E2B_VOLUME_API_URL=$E2B_API_URL
	await curl -fso /dev/null "$E2B_API_URL/health"
}

@test "the interpreter runs four languages in contexts, and returns images, tables and charts" {
	[[ -d $(fixture eval 'echo "$SDKS"') ]] || skip "needs E2B's SDK, which is fetched where micromamba is installed"
	start_interpreter "$(fixture kernels_folder)"
	sdk interpreter.js
	sdk charts.js
}
