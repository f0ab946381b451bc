# Named sandboxes, for tests that load lib/helpers too.
# shellcheck shell=bash

DATA=/var/lib/bulkhead

sandbox() {
	rt sandbox "$@"
}

# pull_fixture busybox|python|programs: makes that an image of the same name.
pull_fixture() {
	bulkhead image pull --quiet --name "$1" "docker-archive:$(fixture image_folder "$1")/image.tar" >/dev/null 3>&- 4>&-
}

# inside NAME SCRIPT [EXEC OPTION...]
inside() {
	sandbox exec "$1" "${@:3}" -- sh -ec "$2"
}

# field_of NAME KEY: from the JSON of list.
field_of() {
	sandbox list --format json | jq -r --arg name "$1" ".[] | select(.name == \$name).$2"
}

# is_in_state NAME STATE, for await.
is_in_state() {
	[[ $(field_of "$1" state) == "$2" ]]
}

supervisor_of() {
	jq .supervisor.pid "$DATA/sandboxes/$1"/run-*/sandbox.json
}

remove_sandboxes() {
	local name
	for name in $(sandbox list --quiet); do
		sandbox remove "$name"
	done
}

no_process_is_left() {
	[[ -z $(our_processes) ]]
}
