# What every script in hack/ starts with.
# shellcheck shell=bash
set -euo pipefail
shopt -s inherit_errexit
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2034
TOP=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd -P)
# Downloads and what is made from them alone. It outlives the checkout, and is safe to delete.
[[ -n ${BULKHEAD_BUILD_CACHE-} ]] || BULKHEAD_BUILD_CACHE=~/.cache/bulkhead-build
export BULKHEAD_BUILD_CACHE

say() {
	echo "==> $*" >&2
}

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Prints the comment at the top of the running script, and exits with the given status.
usage() {
	sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
	exit "$1"
}

need_root() {
	((EUID == 0)) || die "this needs root: run it with sudo"
}

# Prints the words of a file that may hold comments.
words_of() {
	sed 's/#.*//' "$1" | xargs -rn1
}

# cached NAME COMMAND...: prints the path of a folder in the cache. If it is not there yet, COMMAND
# fills it, running inside it. Safe against concurrent and interrupted runs.
cached() {
	local dir=$BULKHEAD_BUILD_CACHE/$1
	shift
	if [[ ! -d $dir ]]; then
		mkdir -p "$BULKHEAD_BUILD_CACHE"
		(
			flock 9
			[[ -d $dir ]] && exit
			rm -rf "$dir.partial"
			mkdir -m 755 "$dir.partial"
			cd "$dir.partial"
			"$@" >&2 9>&-
			mv "$dir.partial" "$dir"
		) 9>"$dir.lock"
	fi
	echo "$dir"
}

. "$TOP/hack/lib/packages.sh"
