# Private copies of containerd, Docker and Podman, for setup_file. They end with the file's
# namespaces. Images are called localhost/NAME:1, and logs are in $SCRATCH.
# shellcheck shell=bash

export IMAGE=localhost/busybox:1
export PODMAN_IGNORE_CGROUPSV1_WARNING=1

# Lays the unpacked packages over /usr, and keeps the daemons from the host's global settings.
mount_clients() {
	local clients dir
	[[ ! -e /run/clients-mounted ]] || return 0
	clients=$(fixture clients_folder)
	mount -t overlay -o "ro,lowerdir=$clients/usr:/usr" overlay /usr
	rm -rf /etc/{cni,containerd,containers,docker}
	cp -r "$clients/etc/containers" /etc/
	for dir in fs kernel vm; do
		mount --bind -o ro "/proc/sys/$dir" "/proc/sys/$dir"
	done
	touch /run/clients-mounted
}

image_archive() {
	echo "$(fixture image_folder "$1")/image.tar"
}

# daemon NAME COMMAND...: runs it in the background, with NAME.log and NAME.pid in $SCRATCH.
daemon() {
	setsid "${@:2}" </dev/null &>>"$SCRATCH/$1.log" 3>&- 4>&- &
	echo $! >"$SCRATCH/$1.pid"
	disown
}

# await_daemon NAME COMMAND...: waits until the command succeeds.
await_daemon() {
	AWAIT_S=240 await "${@:2}" &>/dev/null || fail "$1 did not start: $(tail -n 20 "$SCRATCH/$1.log")"
}

stop_daemon() {
	local pid
	pid=$(<"$SCRATCH/$1.pid")
	kill "$pid"
	await is_gone "$pid"
}

# start_containerd [TOML]: the text is added to its settings. Without any, CRI is off.
start_containerd() {
	mount_clients
	mkdir -p /etc/containerd
	cat >/etc/containerd/config.toml <<-END
		version = 2
		root = "$SCRATCH/containerd"
		${1:-disabled_plugins = ['io.containerd.grpc.v1.cri']}
	END
	daemon containerd containerd
	await_daemon containerd test -S /run/containerd/containerd.sock
	await_daemon containerd ctr version
}

# start_docker [IMAGE...]: with busybox loaded, and bulkhead as the runtime of that name. Settings
# that /etc/docker/daemon.json already holds are kept.
start_docker() {
	local name settings
	[[ -S /run/containerd/containerd.sock ]] || start_containerd ''
	bulkhead setup docker --write
	settings=$(</etc/docker/daemon.json)
	jq --arg data "$SCRATCH/docker" --arg cgroup "$CGROUP/docker" \
		'. + {"data-root": $data, "cgroup-parent": $cgroup, "exec-opts": ["native.cgroupdriver=cgroupfs"]}' \
		<<<"$settings" >/etc/docker/daemon.json
	export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=$SCRATCH/docker-client
	daemon dockerd dockerd --containerd /run/containerd/containerd.sock
	await_daemon dockerd test -S /run/docker.sock
	await_daemon dockerd docker version
	for name in busybox "$@"; do
		docker load --quiet --input "$(image_archive "$name")"
	done
}

# start_podman [IMAGE...]: Podman has no daemon, so this only configures it and loads busybox.
start_podman() {
	local name
	mount_clients
	cat >/etc/containers/storage.conf <<-END
		[storage]
		driver = "overlay"
		graphroot = "$SCRATCH/podman"
		runroot = "/run/containers/storage"
	END
	cat >/etc/containers/containers.conf <<-END
		[containers]
		default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
		[engine]
		cgroup_manager = "cgroupfs"
		events_logger = "file"
		runtime = "runc"
		[network]
		network_backend = "netavark"
	END
	bulkhead setup podman --write
	for name in busybox "$@"; do
		podman load --quiet --input "$(image_archive "$name")"
	done
}

# docker_run and podman_run: `run` under $RUNTIME.
docker_run() {
	docker run --pull never --runtime "$RUNTIME" "$@"
}

podman_run() {
	podman --runtime "$RUNTIME" run --pull never --cgroup-parent "$CGROUP/podman" "$@" 3>&- 4>&-
}

# remove_containers docker|podman, for teardown.
remove_containers() {
	local options=(--force)
	[[ $1 == docker ]] || options+=(--time=0)
	"$1" ps --all --quiet | xargs -r "$1" rm "${options[@]}" >/dev/null
}
