# Large programs in a named sandbox. It takes minutes:
#   sudo TEST_TIMEOUT_S=1200 hack/integration long/sandbox-programs
load ../lib/helpers
load ../lib/clients
load ../lib/sandbox

# Serves a repository with one package, which has a file of another owner and an install script.
serve_repository() {
	mkdir -p package/{DEBIAN,opt} site
	printf '%s\n' 'Package: sample' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' 'Description: a sample' \
		>package/DEBIAN/control
	printf '%s\n' '#!/bin/sh' 'mknod /opt/device c 1 3' >package/DEBIAN/postinst
	chmod 755 package/DEBIAN{,/postinst}
	install -o 1234 -m 4755 /dev/null package/opt/owned
	dpkg-deb --build package site/sample.deb
	{
		cat package/DEBIAN/control
		printf '%s\n' 'Filename: sample.deb' "Size: $(stat -c %s site/sample.deb)" \
			"SHA256: $(sha256sum <site/sample.deb | cut -d' ' -f1)"
	} >site/Packages
	ip address add 192.0.2.1/32 dev lo
	echo '192.0.2.1 debian.test' >>/etc/hosts
	daemon web web-peer 80 site
}

setup_file() {
	cd "$SCRATCH" || return
	STATE=$SCRATCH/state
	serve_repository
	pull_fixture programs
	sandbox create box --image programs --allow debian.test --env PATH=/usr/sbin:/usr/bin:/sbin:/bin
	inside box 'printf "%s\n" _apt:x:42:65534::/:/bin/false app:x:1000:1000::/tmp:/bin/sh >>/etc/passwd'
}

teardown() {
	:
}

teardown_file() {
	remove_sandboxes
}

@test "apt-get installs a package" {
	inside box 'echo "deb [trusted=yes] http://debian.test ./" >/etc/apt/sources.list; touch /var/lib/dpkg/status
		apt-get update; apt-get install --yes sample'
	assert_lines "$(inside box 'stat -c "%u %A" /opt/owned /opt/device')" '1234 -rwsr-xr-x' '0 crw-r--r--'
}

@test "PostgreSQL keeps a commit through a kill of the sandbox" {
	local start='PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; test -d /tmp/db || initdb /tmp/db
		rm -f /tmp/db/postmaster.pid /tmp/.s.PGSQL*; pg_ctl --wait -t 600 -D /tmp/db -l /tmp/db.log -o "-k /tmp" start'
	local ask='/usr/lib/postgresql/*/bin/psql -h /tmp -At postgres'
	inside box "$start" --user app
	inside box "$ask" --user app <<<'create table t as select generate_series(1, 1000) n'
	kill -KILL "$(supervisor_of box)"
	await is_in_state box stopped
	sandbox start box
	inside box "$start" --user app
	assert_equal "$(inside box "$ask" --user app <<<'select sum(n) from t')" 500500
}

@test "dockerd runs a container, with a limit, on an overlay" {
	inside box 'mkdir -p /run; ln -sfn /run /var/run; ln -sf xtables-nft-multi /usr/sbin/iptables
		serve() {
			$2 >/log 2>&1 &
			until grep -qs "$1" /log; do kill -0 $! || { tail /log; exit 1; }; sleep 1; done
		}
		serve "successfully booted" containerd
		serve "API listen" "dockerd --containerd /run/containerd/containerd.sock"'
	sandbox exec box -- docker load <"$(image_archive busybox)"
	run -0 --separate-stderr sandbox exec box -- docker run --memory 64m "$IMAGE" sh -c \
		'cat /sys/fs/cgroup/memory.max; grep " / " /proc/mounts | cut -d" " -f3'
	assert_lines "$output" 67108864 overlay
}

# Under emulation its processes take longer to start than it waits for them by default.
@test "headless Chromium runs a page's script, in its own sandbox" {
	run -0 --separate-stderr inside box 'echo "<script>document.write(6 * 7)</script>" >/tmp/page.html
		exec /usr/lib/chromium/chromium-headless-shell --disable-gpu --ipc-connection-timeout=600 \
			--dump-dom file:///tmp/page.html' --user app
	assert_contains "$output" '<body>42'
}
