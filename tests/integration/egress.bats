# The gate under a policy, with real clients. Every server is in this file's own namespace.

load lib/helpers
load lib/clients

# certificate NAME HOST...: NAME.pem, self-signed, with its key.
certificate() {
	local hosts
	hosts=$(printf ',DNS:%s' "${@:2}")
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" \
		-addext "subjectAltName=${hosts#,}" -keyout "$1.key" -out "$1.crt" 2>/dev/null
	cat "$1.crt" "$1.key" >"$1.pem"
}

make_site() {
	mkdir -p site/simple/tiny wheel/tiny-1.0.dist-info
	echo hello >site/index.html
	head -c 2000000 /dev/urandom >site/large
	git init --quiet --bare site/repo.git
	git init --quiet work
	git -C work -c user.name=a -c user.email=a@good.test commit --quiet --allow-empty -m cloned
	git -C work push --quiet ../site/repo.git "HEAD:$(git -C site/repo.git symbolic-ref HEAD)"
	git -C site/repo.git update-server-info
	printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >wheel/tiny-1.0.dist-info/METADATA
	echo 'Wheel-Version: 1.0' >wheel/tiny-1.0.dist-info/WHEEL
	python3 -m zipfile -c site/simple/tiny/tiny-1.0-py3-none-any.whl wheel/*
}

setup_file() {
	local name port
	cd "$SCRATCH" || return
	ip address add 192.0.2.1/32 dev lo
	ip address add 192.0.2.2/32 dev lo
	ip address add 10.8.0.1/32 dev lo
	echo 'search corp.test' >>/etc/resolv.conf
	make_site
	certificate trusted good.test other.test api.test outside.test
	certificate impostor api.test
	daemon dns net-peer dns 127.0.0.1 {good,other,api,a.wild}.test=192.0.2.1 inner.test=10.8.0.1
	daemon raw net-peer serve 7000
	daemon http web-peer 80 site
	daemon https web-peer 443 site trusted.pem
	daemon impostor web-peer 8443 site impostor.pem
	daemon proxy proxy-peer 192.0.2.2 3128 me:p@ss
	daemon http2 nghttpd -a 192.0.2.1 -v -d site 8444 trusted.key trusted.crt
	daemon clear2 nghttpd -a 192.0.2.1 -d site --no-tls 8080
	daemon git git daemon --export-all --base-path="$SCRATCH/site"
	daemon echo socat TCP-LISTEN:11211,fork PIPE
	for name in dns raw http https impostor proxy; do
		await_line "$name.log" listening
	done
	for port in 8444 8080 9418 11211; do
		await socat -u /dev/null "TCP:192.0.2.1:$port"
	done
}

setup() {
	common_setup
	truncate -s 0 "$SCRATCH"/{dns,http,https,impostor}.log
	mkdir work
	cd work || return
	cp "$SCRATCH/trusted.crt" "$LIB/bin/net-peer" .
}

# sandbox [OPTION...] <SCRIPT. In the script, `get` prints a page or how curl failed.
sandbox() {
	local script
	script='get() { curl -sS "$@" 2>/dev/null || echo "curl $?"; }; '$(cat)
	rt 'do' --audit ../audit "$@" -- bash -c "$script" </dev/null 2>../stderr
}

@test "curl, git, pip, HTTP/2 and other protocols reach an allowed host with no settings" {
	run -0 sandbox --allow good.test <<-'END'
		set -e
		get http://good.test/
		get --cacert trusted.crt https://good.test/large >large
		GIT_SSL_CAINFO=trusted.crt git clone --quiet https://good.test/repo.git /tmp/clone
		git -C /tmp/clone log --format=%s
		./net-peer send good.test 7000 500000
		git clone --quiet git://good.test/repo.git /tmp/plain
		printf 'get /page/1\r\n' | socat -t 30 - TCP:good.test:11211 | tr -d '\r'
		get --http2-prior-knowledge http://good.test:8080/
		python3 -m pip download --quiet --no-deps --no-cache-dir --disable-pip-version-check \
			--cert trusted.crt --index-url https://good.test/simple tiny
	END
	assert_lines "$output" hello cloned 192.0.2.1 'get /page/1' hello
	cmp large "$SCRATCH/site/large"
	[[ -f tiny-1.0-py3-none-any.whl ]]
}

@test "an allowed name opens nothing but itself" {
	run -0 sandbox --allow good.test:80 --allow good.test:443 --allow '*.wild.test' \
		--allow inner.test --allow 192.0.2.2:80 <<-'END'
			get http://192.0.2.1/
			get http://192.0.2.2/
			get http://localhost:3000/ http://0.0.0.0:3000/
			get http://secret.other.test/
			get http://inner.test/
			RES_OPTIONS=use-vc get http://good.test/
			get http://good.test:7000/
			get -k --connect-to ::good.test: https://other.test/
			get -k https://192.0.2.1/
			get http://a.wild.test/
			get http://good.test/ --next -H 'Host: other.test' http://good.test/
		END
	assert_lines "$(head -n -1 <<<"$output")" 'curl 7' hello 'curl 7' 'curl 6' 'curl 7' hello 'curl 7' 'curl 35' 'curl 35' hello hello
	assert_contains "${lines[-1]}" '--allow other.test'
	assert_contains "$(<../stderr)" '--allow secret.other.test'
	assert_contains "$(<../stderr)" '--allow-private'
	assert_contains "$(<../stderr)" 'add --allow 192.0.2.1:80 --allow secret.other.test --allow 10.8.0.1:80'
	assert_lacks "$(<../stderr)" 3000
	assert_contains "$(<../audit)" '"port":3000,"reason":"nothing in the sandbox listens on this port"'
	assert_lines "$(sort -u "$SCRATCH/dns.log")" a.wild.test good.test inner.test
	assert_lacks "$(cat "$SCRATCH"/http{,s}.log)" other.test
}

@test "refusals wait until a command that has a terminal ends, and come with flags that allow them" {
	local script='for url in good.test good.test 192.0.2.2 localhost:3000; do curl -s $url; done; sleep 2; echo end'
	run -0 drive --terminal -- bulkhead --root "$STATE" 'do' -- sh -c "$script"
	assert_lines "${output//$'\r'/}" end 'bulkhead: refused to reach good.test, 192.0.2.2:80' \
		'bulkhead: to allow what was refused, add --allow good.test --allow 192.0.2.2:80'
	run -0 sandbox --allow good.test --allow 192.0.2.2:80 <<<"${script/sleep 2;/}"
	assert_lines "$output" hello hello hello end
	assert_lacks "$(<../stderr)" refused
}

# bats test_tags=kvm
@test "a secret reaches its host over verified TLS, and nothing else" {
	echo real-key >../key
	jq -n --arg key "$BATS_TEST_TMPDIR/key" '{version: 1, allow: ["api.test", "good.test"], secrets: [
		{host: ("api.test", "api.test:8443", "api.test:8444", "api.test:80"), header: "X-Key", from_file: $key, placeholder_env: "KEY"}]}' \
		>../policy.json
	SSL_CERT_FILE=$SCRATCH/trusted.crt run -0 sandbox --policy ../policy.json <<-'END'
		env >environment
		openssl pkcs12 -in "${JAVA_TOOL_OPTIONS#*=}" -passin pass: -nokeys >java.pem 2>/dev/null
		get -H "X-Key: $KEY" https://api.test/ https://api.test/large -o /dev/stdout -o large
		get -H 'X-Key: mine' http://api.test/ https://good.test/
		get -H 'Host: good.test' https://api.test/
		get https://api.test:8443/
		get -H 'X-Key: mine' -w '%{http_version}\n' -o large2 https://api.test:8444/large
		get -H 'Host: good.test' https://api.test:8444/
	END
	assert_lines "$output" hello hello hello \
		'bulkhead: a request for good.test may not use a connection to api.test' \
		'bulkhead: the certificate of api.test is not trusted: self-signed certificate' 2 \
		'bulkhead: a request for good.test may not use a connection to api.test'
	cmp large "$SCRATCH/site/large"
	cmp large2 large
	assert_contains "$(<java.pem)" 'bulkhead sandbox authority'
	assert_equal "$(grep -o 'x-key.*' "$SCRATCH/http2.log")" 'x-key: real-key'
	assert_lines "$(grep '^[a-z]*.test' "$SCRATCH/https.log")" \
		'api.test / real-key' 'api.test /large real-key' 'good.test / mine'
	assert_lacks "$(cat environment ../audit ../stderr "$SCRATCH"/{http,impostor}.log)" real-key
}

@test "the host's proxy is asked for allowed names alone, with a password that the sandbox never sees" {
	local url=http://me:p%40ss@192.0.2.2:3128
	https_proxy=$url http_proxy=$url no_proxy=good.test run -0 sandbox --allow good.test \
		--allow outside.test --allow banned.test <<-'END'
			env >environment
			get --cacert trusted.crt https://outside.test/ http://outside.test/ https://good.test/
			get https://other.test/
			get https://banned.test/
		END
	assert_lines "$output" hello hello hello 'curl 6' 'curl 7'
	assert_lines "$(<"$SCRATCH/proxy.log")" listening 'CONNECT outside.test:443' 'GET http://outside.test/' \
		'CONNECT banned.test:443'
	assert_contains "$(<../stderr)" "192.0.2.2:3128 in the host's HTTPS_PROXY: it answered 403"
	assert_lacks "$(cat environment ../audit ../stderr)" 'me:p'

	http_proxy=$url run -0 sandbox --allow '*' <<<'get http://other.test/'
	assert_equal "$(tail -1 "$SCRATCH/proxy.log")" 'CONNECT 192.0.2.1:80'
	assert_contains "$(<../stderr)" 'asked for 192.0.2.1:80, since the rule *'
}

@test "a download ends for the client as the server ended it, also where the gate ends TLS" {
	echo real-key >../key
	jq -n --arg key "$BATS_TEST_TMPDIR/key" '{version: 1, allow: ["api.test", "good.test"],
		secrets: [{host: "api.test", header: "X-Key", from_file: $key}]}' >../policy.json
	cat >fetch.py <<-'END'
		import socket, ssl
		tls = ssl.create_default_context()
		tls.load_verify_locations("trusted.crt")
		tls.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
		for host, port in ("good.test", 80), ("api.test", 443):
		    for path in "end", "truncate", "reset":
		        client, size, ending = socket.create_connection((host, port)), 0, "end"
		        if port == 443:
		            client = tls.wrap_socket(client, server_hostname=host, suppress_ragged_eofs=False)
		        client.sendall(f"GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
		        try:
		            while data := client.recv(65536):
		                size += data.count(0)
		        except OSError:
		            # Python has one error for both, but only a reset takes the peer away.
		            state = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
		            ending = "reset" if state == 7 else "truncate"
		        print(size, ending)
	END
	SSL_CERT_FILE=$SCRATCH/trusted.crt run -0 sandbox --policy ../policy.json <<<'/usr/bin/python3 fetch.py'
	assert_lines "$output" '300000 '{end,end,reset,end,truncate,reset}
}
