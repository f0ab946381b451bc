# For tests of pause, snapshot and fork. Load it after helpers and sandbox.
# shellcheck shell=bash disable=SC2016

# start_worker NAME: starts a job that counts in its own memory, and chains a checksum of the count
# through a tmpfs and the disk. It notes in /failed when the three disagree.
start_worker() {
	inside "$1" 'cat >/worker; head -c 2000000 /dev/urandom | tee /dev/shm/data >/data
		echo 0 | tee /dev/shm/sum >/sum; setsid sh /worker &>/dev/null &' <<-'END'
			sum=0 count=0
			while :; do
				read -r tmpfs </dev/shm/sum; read -r disk </sum
				[ "$tmpfs $disk" = "$sum $sum" ] || echo "at $count: $sum, $tmpfs and $disk" >>/failed
				sum=$(((sum * 31 + count) % 1000000007)) count=$((count + 1))
				echo $sum >/dev/shm/sum; echo $sum >/sum; echo $count >>/dev/shm/counts
				sleep 0.2
			done
		END
}

# worker_is_sound NAME: it is still counting, and has skipped nothing. The disk is read past the cache.
worker_is_sound() {
	inside "$1" 'sync; echo 1 >/proc/sys/vm/drop_caches; cmp /data /dev/shm/data
		seen=$(wc -l </dev/shm/counts)
		until [ $(wc -l </dev/shm/counts) -gt $((seen + 1)) ]; do sleep 0.1; done
		awk "\$1 != NR { exit 1 }" /dev/shm/counts; ! cat /failed 2>/dev/null' --timeout 2m ||
		fail "the worker in $1 is not sound"
}

# machine_file FOLDER: of an entry of the data folder that has memory.
machine_file() {
	echo "$DATA/$1/$(jq -r '.memory.files[0]' "$DATA/$1/record.json")"
}

# newest_layer FOLDER
newest_layer() {
	echo "$DATA/$1/$(jq -r '.memory.files | map(select(startswith("memory-")))[-1]' "$DATA/$1/record.json")"
}

remove_snapshots() {
	local name
	for name in $(bulkhead image list --format json | jq -r '.[].name | select(startswith("snap"))'); do
		rt image remove "$name"
	done
}
