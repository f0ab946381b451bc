# bulkhead serve and E2B's SDK, for tests that load lib/helpers and lib/sandbox too.
# shellcheck shell=bash

# start_server [OPTION...]: sets SERVER, and the variables that it prints.
start_server() {
	rm -f greeting
	"$RUNTIME" serve --listen 127.0.0.1:3000 --cpus 1 --memory 256m --no-templates --ready 0 "$@" >greeting 2>>server.log 3>&- 4>&- &
	SERVER=$!
	await has_greeted
	# shellcheck disable=SC1091
	. ./greeting
	[[ -n ${E2B_API_URL-} ]] || fail "the server did not start: $(<server.log)"
}

has_greeted() {
	grep -qs E2B_API_URL greeting || is_gone "$SERVER"
}

# stop_server [SIGNAL]
stop_server() {
	[[ -z ${SERVER-} ]] || kill "-${1:-TERM}" "$SERVER"
	[[ -z ${SERVER-} ]] || wait "$SERVER" || [[ ${1-} == KILL ]]
	SERVER=''
	await has_no_front
}

has_no_front() {
	[[ -z $(pid_of bulkhead-front) ]]
}

serve_teardown() {
	cat server.log 2>/dev/null || true
	stop_server
	remove_sandboxes
	bulkhead image list --quiet | grep ^served/ | xargs -r bulkhead image remove
	common_teardown
}

# api METHOD PATH [CURL OPTION...]: prints the status, a space and the body.
api() {
	curl -sS -X "$1" -H "X-API-Key: $E2B_API_KEY" -o answer -w '%{http_code} ' "${@:3}" "$E2B_API_URL$2" && cat answer
}

# sdk FILE [ARGUMENT...]: runs a program of serve/. Its variables must name our server first.
sdk() {
	local folder
	folder=$(fixture eval 'echo "$SDKS"')
	[[ -d $folder ]] || skip "needs Node.js and E2B's SDK, which are fetched where micromamba is installed"
	[[ $E2B_API_URL == http*://127.0.0.1:* && $E2B_SANDBOX_URL == "$E2B_API_URL" ]] || fail 'no server' || return
	# After a refusal, the interpreter's SDK leaves a timer that would keep the program alive.
	NODE_PATH=$folder/node_modules "$folder/node/bin/node" --test-reporter=spec --test-force-exit \
		"$TOP/tests/integration/serve/$1" "${@:2}" 3>&- 4>&-
}

# prepare_site: makes the names under .test lead to 192.0.2.1, where serve/site.js answers for them.
prepare_site() {
	local names=(api.test a.wild.test operators.test closed.test)
	ip address replace 192.0.2.1/32 dev lo
	grep -q api.test /etc/hosts || echo "192.0.2.1 ${names[*]}" >>/etc/hosts
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site -keyout site.key -out site.crt \
		-addext "subjectAltName=$(printf 'DNS:%s\n' "${names[@]}" | paste -sd,)" 2>/dev/null
	export SSL_CERT_FILE=$PWD/site.crt
}

# has_ready N: the server keeps that many sandboxes ready now.
has_ready() {
	[[ $(api GET /metrics) == *$'\n'"bulkhead_sandboxes_ready $1"$'\n'* ]]
}
