# A registry of images on this namespace's loopback, for tests that load lib/clients too.
# shellcheck shell=bash

REGISTRY=localhost:5000

start_registry() {
	# The password is "secret".
	# shellcheck disable=SC2016
	echo 'user:$2b$04$E7aiXcdpcWN1eKIQamGcDenbj1.z0gOlqLzaOIEBfzZDLOVvZdwKm' >"$SCRATCH/htpasswd"
	cat >"$SCRATCH/registry.yml" <<-END
		version: 0.1
		storage: {filesystem: {rootdirectory: $SCRATCH/registry}}
		http: {addr: "127.0.0.1:${REGISTRY#*:}"}
		auth: {htpasswd: {realm: tests, path: $SCRATCH/htpasswd}}
	END
	daemon registry "$(fixture registry_program)" serve "$SCRATCH/registry.yml"
	await_daemon registry curl --silent "http://$REGISTRY/v2/"
}
