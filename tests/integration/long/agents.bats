# Claude Code and Codex, from npm, each complete a turn against a stand-in for their API. The user is
# not root, and has installed them as under nvm. The first run downloads 300 MB:
#   sudo TEST_TIMEOUT_S=1200 hack/integration long/agents
load ../lib/helpers
load ../lib/clients
load ../lib/user

NODE=$PLACE/home/.nvm/versions/node/v20.0.0

serve_api() {
	local hosts=(api.anthropic.com platform.claude.com api.openai.com chatgpt.com)
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api \
		-addext "subjectAltName=$(printf 'DNS:%s,' "${hosts[@]}")DNS:api" \
		-addext basicConstraints=CA:false -keyout api.key -out /opt/api.crt 2>/dev/null
	cat /opt/api.crt api.key >api.pem
	ip address add 192.0.2.1/32 dev lo
	echo "192.0.2.1 ${hosts[*]}" >>/etc/hosts
	daemon api /usr/bin/python3 "$BATS_TEST_DIRNAME/model_api.py" api.pem
	await_line api.log listening
}

setup_file() {
	cd "$SCRATCH" || return
	serve_api
	make_user
	as_user mkdir -p "$NODE"
	mount --bind "$(fixture agents_folder)" "$NODE"
	as_user git config --global user.name 'A Name'
	as_user git config --global user.email a@example.test
}

setup() {
	user_setup
	as_user git init --quiet
	as_user tee task.sh >/dev/null <<-'END'
		env >environment
		git add task.sh && git commit --quiet -m 'by the agent' && echo "result: done by $(id -un)"
	END
}

# turn VARIABLE=KEY ARGUMENT...: runs bulkhead do, and checks what the agent did.
turn() {
	PATH=$NODE/bin:$PATH run -0 --separate-stderr as_user SSL_CERT_FILE=/opt/api.crt "$1" bulkhead "do" "${@:2}" </dev/null
	assert_equal "$output" 'The task said done by tester.'
	assert_equal "$(as_user git log --format='%an: %s')" 'A Name: by the agent'
	assert_lacks "$(<environment)" "${1#*=}"
}

@test "Claude Code completes a turn from its profile, and never sees the key" {
	turn ANTHROPIC_API_KEY=real-anthropic-key --profile claude -- -p 'Do the task.'
	assert_equal "$stderr" ''
	grep -x 'api.anthropic.com /v1/messages 200 real-anthropic-key' "$SCRATCH/api.log"
}

@test "Codex completes a turn from its profile, and never sees the key" {
	turn OPENAI_API_KEY=real-openai-key --profile codex -- codex exec --dangerously-bypass-approvals-and-sandbox 'Do the task.'
	grep -x 'api.openai.com /v1/responses 101 Bearer real-openai-key' "$SCRATCH/api.log"
}
