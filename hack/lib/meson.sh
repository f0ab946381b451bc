# The builds: build/ is what ships, build/sanitize is for unit tests and fuzzing, and build/threads is
# for the unit tests that run under ThreadSanitizer.
# shellcheck shell=bash

SANITIZE_BUILD=$TOP/build/sanitize
THREADS_BUILD=$TOP/build/threads

# configure FOLDER [OPTION...]: sets up a build, or brings it up to date with meson.build and with the
# installed packages, since meson looks for an optional library only when it configures.
configure() {
	local log
	if [[ ! -f $1/build.ninja ]]; then
		log=$(meson setup "$1" "$TOP" "${@:2}" 2>&1) || die "$log"
	elif [[ /var/lib/dpkg/status -nt $1/build.ninja ]]; then
		log=$(meson setup --reconfigure "$1" "$TOP" 2>&1) || die "$log"
	else
		log=$(ninja -C "$1" build.ninja 2>&1) || die "$log"
	fi
}

configure_sanitized() {
	# clang 14 calls a variable unused when only its cleanup attribute uses it. gcc checks the rest.
	local flags='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -Wno-unused-variable'
	flags+=' -D__SANITIZE_ADDRESS__' # as gcc does
	CC=clang configure "$SANITIZE_BUILD" -Db_sanitize=address,undefined -Db_lundef=false \
		-Doptimization=1 -Dc_args="$flags"
}

configure_threads() {
	# The sanitizer does not see fences, which only the virtio rings have.
	configure "$THREADS_BUILD" -Db_sanitize=thread -Doptimization=1 -Dc_args=-Wno-tsan
}

# compile_and_stage FOLDER: makes what would be installed, and nothing else, in FOLDER/root.
compile_and_stage() {
	local from to plan targets
	plan=$(jq -r '.[] | to_entries[] | "\(.value.destination | gsub("[{]|dir}"; "") |
		ltrimstr("prefix/") | sub("^data/"; "share/") | sub("^man/"; "share/man/")) \(.key)"' \
		"$1/meson-info/intro-install_plan.json")
	[[ -n $plan ]] || return 0
	mapfile -t targets < <(cut -d' ' -f2- <<<"$plan" | xargs -d'\n' realpath -m --relative-base="$1" | grep -v ^/)
	ninja -C "$1" "${targets[@]}"
	while read -r to from; do
		cmp -s "$from" "$1/root/$to" && continue
		install -Dm "$([[ -x $from ]] && echo 755 || echo 644)" "$from" "$1/root/$to"
	done <<<"$plan"
}
