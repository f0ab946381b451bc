# bulkhead mcp, and /mcp of bulkhead serve. The programs that use MCP's own clients are in serve/.

load lib/helpers
load lib/sandbox
load lib/serve

setup_file() {
	bulkhead image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar" >/dev/null 3>&- 4>&-
}

teardown() {
	[[ -z ${MCP-} ]] || stop_mcp
	serve_teardown
}

# start_mcp [OPTION...]: sets MCP. It gets only the variables that a client passes on.
start_mcp() {
	rm -f requests answers
	mkfifo requests answers
	env -i HOME="$HOME" PATH="$PWD/bin:/usr/bin:/bin" "$(command -v "$RUNTIME")" mcp --cpus 1 --memory 256m "$@" \
		<requests >answers 2>>server.log 3>&- 4>&- &
	MCP=$!
	exec 7>requests 8<answers
}

stop_mcp() {
	exec 7>&- 8<&-
	wait "$MCP"
	MCP=''
}

# ask METHOD PARAMS: prints the answer.
ask() {
	echo "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"$1\", \"params\": $2}" >&7
	timeout 300 head -1 <&8
}

@test "MCP's clients use every tool, on stdio and over HTTP, in both revisions" {
	ip address replace 10.9.0.1/29 dev lo
	start_server --audit audit.log
	RUNTIME=$RUNTIME sdk mcp.js
	assert_equal "$(find "$DATA"/{drafts,sandboxes} -mindepth 1)" ''
}

@test "mcp answers while its templates are built, says why they failed, and leaves no build behind" {
	mkdir bin
	printf '#!/bin/sh\necho $$ >%s/builder; exec sleep 900\n' "$PWD" >bin/mmdebstrap
	chmod +x bin/mmdebstrap
	start_mcp
	assert_contains "$(ask initialize '{"protocolVersion": "2025-11-25"}')" '"serverInfo"'
	await test -s builder
	kill -KILL "$MCP"
	await is_gone "$(<builder)"

	printf '#!/bin/sh\necho "E: the mirror is away"; exit 1\n' >bin/mmdebstrap
	start_mcp
	assert_contains "$(ask tools/call '{"name": "create_sandbox"}')" 'E: the mirror is away'
	stop_mcp
}

@test "serve leaves a sandbox of mcp alone, until it finds that nobody owns it" {
	local id
	start_mcp --no-templates
	id=$(ask tools/call '{"name": "create_sandbox", "arguments": {"template": "base"}}' | grep -oE 'i[a-z0-9]{23,}')
	start_server --allow a.test 7>&-
	assert_equal "$(field_of "$id" state)$(sandbox allow "$id")" running
	kill "$SERVER"
	wait "$SERVER"

	sandbox stop --timeout 0 "$id"
	kill -KILL "$MCP"
	wait "$MCP" || MCP=''
	start_server
	assert_equal "$(sandbox list --quiet)" ''
}
