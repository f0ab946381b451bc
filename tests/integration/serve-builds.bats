# Template builds in bulkhead serve, with E2B's own SDK. Its program is serve/builds.js.

load lib/helpers
load lib/clients
load lib/registry
load lib/sandbox
load lib/serve

setup_file() {
	pull_fixture busybox
	start_registry
}

teardown() {
	serve_teardown
}

@test "serve builds a key's templates, which outlive a kill that cuts another build off" {
	printf '%s\n' e2b_0a e2b_0b >keys
	export E2B_API_KEY=e2b_0a
	start_server --keys keys --audit audit.log
	sdk builds.js build
	assert_equal "$(sandbox list --quiet | wc -l)" 1
	stop_server KILL

	start_server --keys keys --audit audit.log
	assert_equal "$(sandbox list --quiet)" ''
	sdk builds.js restarted
	assert_equal "$(sandbox list --quiet)$(rt image list --quiet)" busybox
	assert_equal "$(jq -r 'select(.event == "request" and .path == "app") | .action' audit.log | sort -u | xargs)" \
		'assign_tags build_failed build_from build_ready create remove_tags request_build start_build upload'
	assert_contains "$(jq -c 'select(.action == "Build") | .args' audit.log)" 'echo built'
	run ! grep -e hush -e ticket audit.log
}

@test "a build fetches its image from a registry that the server allows, with the request's password" {
	skopeo copy --quiet --dest-tls-verify=false --dest-creds user:secret \
		"docker-archive:$(fixture image_folder busybox)/image.tar" "docker://$REGISTRY/private:1"
	start_server --allow "${REGISTRY/localhost/127.0.0.1}" --audit audit.log
	REGISTRY=$REGISTRY sdk builds.js fetched
	assert_equal "$(sandbox list --quiet)$(rt image list --quiet)" busybox
	run ! grep -w secret audit.log server.log
}
