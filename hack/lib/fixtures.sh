# Root file systems, images and container clients for demonstrations, tests and benchmarks. All are
# made from Debian's packages, in the cache. A number in a name counts changes to its recipe.
# shellcheck shell=bash

KUBERNETES=$BULKHEAD_BUILD_CACHE/kubernetes-1.34
SDKS=$BULKHEAD_BUILD_CACHE/sdks-2
FIRST_RELEASE=2b74553
FIRST_SNAPSHOT_RELEASE=ab05f3d
CLAUDE_CODE=2.1.358
CODEX=0.177.3

static_busybox() {
	local dir
	dir=$(cached busybox-static unpack_group busybox)
	find "$dir" -type f -path '*/bin/busybox'
}

# Adds busybox and the files of a minimal system to the current folder.
add_base_system() {
	local busybox applet
	busybox=$(static_busybox)
	mkdir -p bin dev etc proc root sys tmp
	chmod 1777 tmp
	cp "$busybox" bin/
	for applet in $("$busybox" --list); do
		[[ -e bin/$applet ]] || ln -s busybox "bin/$applet"
	done
	printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/:/bin/false >etc/passwd
	printf '%s\n' root:x:0: tty:x:5: nogroup:x:65534: >etc/group
}

# Debian 13's packages hold only /usr, and count on this link for their ELF interpreter.
link_lib64() {
	[[ -e lib64 ]] || ln -s usr/lib64 .
}

add_python() {
	unpack_group python
	link_lib64
	rm -rf usr/share usr/lib/*/gconv
	chroot . /usr/bin/python3 -m compileall -q usr/lib/python3.*
}

# add_with_dependencies PACKAGE...
add_with_dependencies() {
	local packages
	mapfile -t packages < <(apt-get install --simulate --no-install-recommends -o Dir::State::status=/dev/null "$@" |
		awk '$1 == "Inst" { print $2 }')
	unpack_debs "${packages[@]}"
	link_lib64
	rm -rf usr/share/{doc,locale,man}
}

add_programs() {
	local packages
	mapfile -t packages < <(packages_in programs)
	add_with_dependencies "${packages[@]}"
}

# Adds npm, git, pip and make, and in /inputs what hack/bench has them work on. This takes npm.
add_tools() {
	local packages
	use_suites bookworm
	mapfile -t packages < <(packages_in bench-tools)
	add_with_dependencies "${packages[@]}"
	chroot . /usr/bin/python3 -m compileall -qq usr/lib/python3* || true
	mkdir -p inputs/{app,repository}
	npm install --prefix inputs/app --cache inputs/npm-cache --silent --no-audit --ignore-scripts \
		--omit-lockfile-registry-resolved=false express@4.21.2
	rm -r inputs/app/node_modules
	git -C "$TOP" -c safe.directory="$TOP" archive "$FIRST_RELEASE" | tar -xC inputs/repository
	git -C inputs/repository init -q
	git -C inputs/repository add .
	git -C inputs/repository -c user.name=a -c user.email=a@example.com commit -qm first
	git -C inputs/repository gc -q
}

# What the example's Containerfile makes, without a registry to pull its base from.
add_interpreter() {
	local example=$TOP/docs/examples/interpreter packages
	mapfile -t packages < <(grep -o 'python3-[a-z-]*' "$example/Containerfile")
	add_with_dependencies "${packages[@]}"
	install -D -m 644 "$example/server.py" app/server.py
	chroot . /usr/bin/python3 -m compileall -qq usr/lib/python3* || true
}

# make_image NAME: writes rootfs.tar, and image.tar for `docker load` and its kin.
make_image() {
	local config='{"Cmd": ["sh"]}' digest
	umask 022
	mkdir rootfs
	case $1 in
	busybox) ;;
	pause) config='{"User": "65535:65535", "Entrypoint": ["sleep", "2147483647"]}' ;;
	python) (cd rootfs && add_python) ;;
	interpreter) (cd rootfs && add_interpreter) ;;
	programs) (cd rootfs && add_programs) ;;
	tools) (cd rootfs && add_tools) ;;
	*) die "no image is called $1" ;;
	esac
	(cd rootfs && add_base_system)
	tar -C rootfs -cf rootfs.tar --sort=name --owner=0 --group=0 --numeric-owner .
	digest=$(sha256sum rootfs.tar)
	jq -n --argjson config "$config" --arg layer "sha256:${digest%% *}" '"2024-01-01T00:00:00Z" as $time | {
		architecture: "amd64", os: "linux", created: $time, history: [{created: $time}],
		config: ($config + {Env: ["PATH=/usr/bin:/bin"]}), rootfs: {type: "layers", diff_ids: [$layer]}
	}' >config.json
	jq -n --arg tag "localhost/$1:1" '[{Config: "config.json", RepoTags: [$tag], Layers: ["rootfs.tar"]}]' >manifest.json
	tar -cf image.tar manifest.json config.json rootfs.tar
	rm -r rootfs manifest.json config.json
}

# image_folder busybox|pause|python|interpreter|programs|tools
image_folder() {
	cached "image-$1-1" make_image "$1"
}

unpack_clients() {
	local tool
	say "Fetching containerd, Docker and Podman"
	mkdir -p usr/{bin,lib,sbin}
	ln -s usr/{bin,lib,sbin} .
	unpack_group clients
	# The packages' install scripts would make these links.
	for tool in ip{,6}tables{,-save,-restore}; do
		ln -s xtables-nft-multi "usr/sbin/$tool"
	done
}

# Prints a folder whose usr/ and etc/ hold containerd, Docker and Podman.
clients_folder() {
	cached_group clients unpack_clients
}

registry_program() {
	local dir
	dir=$(cached_group registry unpack_group registry)
	echo "$dir/usr/bin/docker-registry"
}

unpack_kubernetes() {
	say "Fetching Kubernetes"
	MAMBA_ROOT_PREFIX=$PWD/mamba micromamba create --yes --quiet --prefix "$PWD/all" --channel conda-forge \
		kubernetes-{client,node,server}=1.34 etcd
	cp -L all/bin/{etcd,kube-apiserver,kubectl,kubelet} .
	rm -r all mamba
}

# Prints a folder with a kubelet and what it needs. Debian has none, so this takes micromamba.
kubernetes_folder() {
	cached "${KUBERNETES##*/}" unpack_kubernetes
}

unpack_controllers() {
	say "Fetching Kubernetes's controllers"
	MAMBA_ROOT_PREFIX=$PWD/mamba micromamba create --yes --quiet --prefix "$PWD/all" --channel conda-forge \
		"kubernetes-"{node,server}"=${KUBERNETES##*-}"
	cp -L all/bin/kube-{controller-manager,proxy,scheduler} .
	rm -r all mamba
	unpack_with_libraries dns
}

# Prints a folder with the rest of a cluster: what runs StatefulSets and Services, and dnsmasq.
controllers_folder() {
	cached "${KUBERNETES##*/}-controllers" unpack_controllers
}

install_agents() {
	say "Fetching Claude Code and Codex"
	npm install --global --prefix "$PWD" --no-audit --no-fund --no-update-notifier \
		"@anthropic-ai/claude-code@$CLAUDE_CODE" "@openai/codex@$CODEX"
	cp -L "$(command -v node)" bin/
}

# Prints a prefix as nvm makes them, with Node.js and both agents. This takes npm.
agents_folder() {
	cached "agents-$CLAUDE_CODE-$CODEX" install_agents
}

unpack_sdks() {
	say "Fetching Node.js, and the SDKs of E2B and MCP"
	MAMBA_ROOT_PREFIX=$PWD/mamba micromamba create --yes --quiet --prefix "$PWD/node" --channel conda-forge nodejs=22
	PATH=$PWD/node/bin:$PATH npm install --prefix . --silent --no-audit --ignore-scripts \
		e2b@2.62.1 @e2b/code-interpreter@2.9.1 e2b-old@npm:e2b@2.45.0 \
		@modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/client@2.6.0
	rm -r mamba
}

# Prints a folder with node/bin/node and node_modules. Debian 12's Node.js is too old for the SDK.
sdks_folder() {
	cached "${SDKS##*/}" unpack_sdks
}

# Prints a folder with the image.tar of the templates of bulkhead serve.
serve_image_folder() {
	cached image-serve-1 "$TOP/cmd/bulkhead-serve/templates/make-image" "$BULKHEAD_BUILD_CACHE/image-serve-1.partial/image.tar"
}

unpack_kernels() {
	local packages
	say "Fetching IPython, matplotlib, pandas and Node.js"
	use_suites bookworm # the host may take Node.js from elsewhere
	mapfile -t packages < <(packages_in kernels)
	add_with_dependencies "${packages[@]}"
	# The packages' install scripts would make these links.
	(cd usr/lib/x86_64-linux-gnu && ln -s blas/libblas.so.3 lapack/liblapack.so.3 .)
}

# Prints a root file system in which the code interpreter runs. It takes far less than that image.
kernels_folder() {
	cached_group kernels unpack_kernels
}

# Only its programs matter, so they are built without optimisation, and get today's guest kernel.
build_first_release() {
	say "Building the first release"
	mkdir source
	git -C "$TOP" -c safe.directory="$TOP" archive "$FIRST_RELEASE" | tar -xC source
	meson setup --prefix=/ --libexecdir=libexec -Dbuildtype=plain -Dwerror=false objects source >/dev/null
	ninja --quiet -C objects agent/bulkhead-agent cmd/bulkhead/bulkhead cmd/bulkhead-{gate/bulkhead-gate,vm/bulkhead-vm} \
		shim/containerd-shim-bulkhead-v2 2>&1 | sed "/not a git repository/d"
	install -Dt bin objects/{cmd/bulkhead/bulkhead,shim/containerd-shim-bulkhead-v2}
	install -Dt libexec/bulkhead objects/{agent/bulkhead-agent,cmd/bulkhead-{gate/bulkhead-gate,vm/bulkhead-vm}}
	"$TOP/hack/guest-image" libexec/bulkhead/bulkhead-agent lib/bulkhead/guest
	rm -r source objects
}

has_first_release() {
	git -C "$TOP" -c safe.directory="$TOP" cat-file -e "$FIRST_RELEASE" 2>/dev/null
}

# Prints an installation of the release that made the stored formats of version 1. It comes from
# git's history, so a copy of the source without that has none.
first_release_folder() {
	[[ -d $BULKHEAD_BUILD_CACHE/release-$FIRST_RELEASE-1 ]] || has_first_release || return 0
	cached "release-$FIRST_RELEASE-1" build_first_release
}

build_first_snapshot_release() {
	say "Building the first release that had snapshots"
	mkdir source
	git -C "$TOP" -c safe.directory="$TOP" archive "$FIRST_SNAPSHOT_RELEASE" | tar -xC source
	source/hack/build >/dev/null
	cp -rL source/build/root/* .
	rm -r source
}

# Prints an installation of the release that first stored images, disks and snapshots.
first_snapshot_release_folder() {
	cached "release-$FIRST_SNAPSHOT_RELEASE-1" build_first_snapshot_release
}

# fetch_fixtures [TEST FILE...]: for tests that will have no network. Those that take long
# come only if one of the files needs them.
fetch_fixtures() {
	local name
	for name in busybox pause python; do
		image_folder "$name"
	done
	clients_folder
	registry_program
	if (($#)) && grep -q '^load .*lib/kubernetes' "$@" && command -v micromamba; then
		kubernetes_folder
	fi
	if (($#)) && grep -q 'fixture controllers_folder' "$@"; then
		controllers_folder
	fi
	if (($#)) && grep -q '^load .*lib/serve' "$@" && command -v micromamba; then
		sdks_folder
	fi
	if (($#)) && grep -q 'fixture serve_image_folder' "$@"; then
		serve_image_folder
	fi
	if (($#)) && grep -q 'fixture kernels_folder' "$@" && command -v micromamba; then
		kernels_folder
	fi
	if (($#)) && grep -q 'pull_fixture programs' "$@"; then
		image_folder programs
	fi
	if (($#)) && grep -q 'fixture first_release_folder' "$@"; then
		first_release_folder
	fi
	if (($#)) && grep -q 'fixture first_snapshot_release_folder' "$@"; then
		first_snapshot_release_folder
	fi
	if (($#)) && grep -q 'fixture agents_folder' "$@"; then
		agents_folder
	fi
} >/dev/null
