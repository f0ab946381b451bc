# Bundles, and edits to their config.json. All but `bundle` work on $BUNDLE.
# shellcheck shell=bash

# bundle [busybox|python] [FOLDER]: makes a bundle whose process sleeps, and sets BUNDLE and ROOTFS.
# Each has a cgroup of its own, so containers that run at once need a bundle each.
bundle() {
	local config image
	BUNDLE=$PWD/${2:-bundle}
	ROOTFS=$BUNDLE/rootfs
	BUNDLE_CGROUP=$CGROUP/${BATS_SUITE_TEST_NUMBER:-file}.${2:-bundle}
	image=$(fixture image_folder "${1:-busybox}")
	mkdir -p "$ROOTFS"
	tar -C "$ROOTFS" -xf "$image/rootfs.tar"
	config=$(<"$LIB/config.json")
	echo "${config/@CGROUP@/$BUNDLE_CGROUP}" >"$BUNDLE/config.json"
}

# spec [JQ OPTION...] FILTER: rewrites config.json.
spec() {
	local edited
	edited=$(jq "$@" <"$BUNDLE/config.json") || return
	echo "$edited" >"$BUNDLE/config.json"
}

# args PROGRAM [ARGUMENT...]
args() {
	# The prefix keeps jq from taking an argument for an option.
	spec '.process.args = ($ARGS.positional | map(.[1:]))' --args "${@/#/+}"
}

# shell SCRIPT: makes the process a shell that runs it.
shell() {
	spec --arg script "$1" '.process.args = ["sh", "-c", $script]'
}

# bind_mount SOURCE DESTINATION [OPTION...]
bind_mount() {
	spec --arg source "$(realpath "$1")" --arg destination "$2" --arg options "rbind ${*:3}" \
		'.mounts += [{type: "bind", $source, $destination, options: [$options | scan("[^ ]+")]}]'
}

# add_capabilities CAP_NAME...
add_capabilities() {
	spec --arg names "$*" '.process.capabilities[] += ($names | split(" "))'
}
