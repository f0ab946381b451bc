# shellcheck shell=sh
# Usage: sh steps.sh STEP [ARGUMENT...]
#
# What a build's steps do in the guest, as root. It is compiled into bulkhead-front, and must work
# with any image's shell and tools, busybox included.

fail() {
	echo "$*" >&2
	exit 1
}

# field FILE NUMBER NAME: prints a field of /etc/passwd or /etc/group, for a name or an id.
field() {
	[ -e "$1" ] || return 1
	while IFS=: read -r entry _ id group _ home _; do
		[ "$entry" = "$3" ] || [ "$id" = "$3" ] || continue
		case $2 in 3) echo "$id" ;; 4) echo "$group" ;; 6) echo "$home" ;; esac
		return
	done <"$1"
	return 1
}

# Prints USER[:GROUP] as chown should get it.
owner_of() {
	case $1 in
	*:*) echo "$1" ;;
	*[!0-9]*) group=$(field /etc/passwd 4 "$1") && echo "$1:$group" ;;
	*) echo "$1:$(field /etc/passwd 4 "$1" || echo "$1")" ;;
	esac || fail "there is no user $1"
}

# absolute USER FOLDER PATH: a path starts in the folder, or if that is empty in the user's home.
absolute() {
	case $3 in
	/*) printf '%s\n' "$3" ;;
	*) printf '%s\n' "${2:-$(field /etc/passwd 6 "${1%%:*}" || echo /)}/$3" ;;
	esac
}

# make_folder OWNER PATH: the folders that are new become the owner's.
make_folder() {
	[ ! -d "$2" ] || return 0
	make_folder "$1" "$(dirname "$2")"
	[ -d "$2" ] || { mkdir "$2" && chown "$1" "$2"; }
}

exists() {
	[ -e "$1" ] || [ -L "$1" ]
}

is_folder() {
	[ -d "$1" ] && [ ! -L "$1" ]
}

# place SOURCE TARGET: a folder is merged into one that is there, which keeps its owner and mode.
place() {
	if is_folder "$1" && [ -d "$2" ]; then
		for child in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			! exists "$child" || place "$child" "$2/${child##*/}"
		done
	else
		! is_folder "$2" || fail "$2 is a folder, so a file cannot take its place"
		! exists "$2" || rm -f "$2"
		mv "$1" "$2"
	fi
}

# unpack STAGE: the SDKs compress an archive unless they are told not to.
unpack() {
	command -v tar >/dev/null || fail 'the image has no tar: install it in an earlier step'
	mkdir "$1/files"
	case $(od -An -tx1 -N2 "$1/archive") in
	*1f*8b*) tar -xzf "$1/archive" -C "$1/files" ;;
	*) tar -xf "$1/archive" -C "$1/files" ;;
	esac
}

# copy USER FOLDER STAGE SOURCE DESTINATION OWNER MODE
step_copy() {
	to=$(absolute "$1" "$2" "$5")
	owner=$(owner_of "$6")
	from=$3/files/$4
	case /$4/ in */../*) fail "the source $4 is outside the build's context" ;; esac
	unpack "$3"

	# The archive holds what a pattern matched, and that is copied from the folder before it.
	until exists "$from"; do from=$(dirname "$from"); done
	chown -hR "$owner" "$from"
	[ -z "$7" ] || [ -L "$from" ] || chmod -R "$7" "$from"
	if is_folder "$from"; then
		make_folder "$owner" "$to"
	else
		case $to in */ | */.) make_folder "$owner" "$to" ;; esac
		[ ! -d "$to" ] || to=$to/${from##*/}
		make_folder "$owner" "$(dirname "$to")"
	fi
	place "$from" "$to"
	rm -rf "$3"
}

# workdir USER FOLDER PATH: prints it as an absolute path.
step_workdir() {
	path=$(absolute "$@")
	owner=$(owner_of "$1")
	make_folder "$owner" "$path"
	cd "$path"
	printf %s "$PWD"
}

add_user() {
	case $1 in -* | *[!A-Za-z0-9_.-]*) fail "$1 is not a user's name" ;; esac
	number=1000
	while field /etc/passwd 3 $number || field /etc/group 3 $number; do
		number=$((number + 1))
	done >/dev/null
	gid=$(field /etc/group 3 "$1") || { gid=$number && echo "$1:x:$gid:" >>/etc/group; }
	echo "$1:x:$number:$gid::/home/$1:$(command -v bash || echo /bin/sh)" >>/etc/passwd
	[ ! -e /etc/shadow ] || echo "$1:*:::::::" >>/etc/shadow
	mkdir -p /home
	[ -e "/home/$1" ] || [ ! -d /etc/skel ] || cp -R /etc/skel "/home/$1"
	mkdir -p "/home/$1"
	chown -hR "$number:$gid" "/home/$1"
}

allow_sudo() {
	mkdir -p /etc/sudoers.d
	echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
	chmod 440 "/etc/sudoers.d/$1"
}

# user NAME[:GROUP] [SUDO]: a number needs no account.
step_user() {
	name=${1%%:*}
	case $name in *[!0-9]*) field /etc/passwd 3 "$name" >/dev/null || add_user "$name" ;; esac
	[ "${2-}" != true ] || allow_sudo "$name"
}

# As in E2B, an image gets the account "user", who may use sudo and install into /usr/local.
step_prepare() {
	step_user user true
	[ ! -d /usr/local ] || chown -R "$(owner_of user)" /usr/local
}

# Ends what the steps have left running. Our parent is envd.
step_settle() {
	for process in /proc/[0-9]*; do
		case ${process#/proc/} in
		1 | "$$" | "$PPID") ;;
		*) kill -KILL "${process#/proc/}" 2>/dev/null || true ;;
		esac
	done
}

# This comes first, so that it sees the build's variables and none of ours.
[ "$1" != expand ] || { eval "printf %s $2" && exit; } || exit

set -e
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
step=$1
shift
"step_$step" "$@"
