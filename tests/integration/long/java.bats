# Java under the gate. It needs the packages of the group "java" in hack/packages:
#   sudo hack/integration long/java
load ../lib/helpers
load ../lib/clients

teardown() {
	stop_daemon https
	common_teardown
}

@test "Java trusts the gate for a host that has a secret, and the host's roots for another" {
	ip address add 192.0.2.1/32 dev lo
	echo '192.0.2.1 api.test good.test' >>/etc/hosts
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site \
		-addext subjectAltName=DNS:api.test,DNS:good.test -keyout site.pem -out site.crt 2>/dev/null
	cat site.crt >>site.pem
	cat /etc/ssl/certs/ca-certificates.crt site.crt >roots.pem
	echo hello >index.html
	daemon https web-peer 443 . site.pem
	await_line "$SCRATCH/https.log" listening
	echo '{"version": 1, "allow": ["api.test", "good.test"],
		"secrets": [{"host": "api.test", "header": "X-Key", "from_env": "KEY"}]}' >policy.json
	mkdir work
	cat >work/Get.java <<-'END'
		class Get {
		    public static void main(String[] urls) throws Exception {
		        for (String url : urls)
		            java.net.URI.create(url).toURL().openStream().transferTo(System.out);
		    }
		}
	END
	javac work/Get.java
	KEY=real-key SSL_CERT_FILE=$PWD/roots.pem run -0 rt 'do' --workspace work --policy policy.json -- \
		java -XX:TieredStopAtLevel=1 Get https://api.test/ https://good.test/
	assert_lines "$(grep -v '^Picked up' <<<"$output")" hello hello
	assert_equal "$(grep -c real-key "$SCRATCH/https.log")" 1
	assert_contains "$(<"$SCRATCH/https.log")" 'api.test / real-key'
}
