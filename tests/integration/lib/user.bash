# A user other than root, with a copy of bulkhead that they can reach.
# shellcheck shell=bash

USER_ID=61234
PLACE=/opt/rootless

# Opens a device to everyone, in this file's mount namespace only.
lend_device() {
	cp -a "$1" "/dev/shm/${1##*/}"
	chmod 666 "/dev/shm/${1##*/}"
	mount --bind "/dev/shm/${1##*/}" "$1"
}

make_user() {
	mkdir -p $PLACE/{home,run}
	cp -rL "$BULKHEAD_PREFIX" $PLACE/prefix
	chmod -R a+rX $PLACE/prefix /etc/bulkhead
	chown $USER_ID:$USER_ID $PLACE/{home,run}
	echo "tester:x:$USER_ID:$USER_ID::$PLACE/home:/bin/sh" >>/etc/passwd
	echo "tester:x:$USER_ID:" >>/etc/group
	lend_device /dev/net/tun
	[[ $BULKHEAD_ENGINE != kvm ]] || lend_device /dev/kvm
}

# Starts a test in an empty folder of the user's.
user_setup() {
	# shellcheck disable=SC2034
	STATE=$PLACE/run/bulkhead
	mkdir "$PLACE/home/$BATS_TEST_NUMBER"
	cd "$PLACE/home/$BATS_TEST_NUMBER" || return
	chown $USER_ID:$USER_ID .
}

as_user() {
	setpriv --reuid $USER_ID --regid $USER_ID --clear-groups \
		env -u TMPDIR HOME=$PLACE/home XDG_RUNTIME_DIR=$PLACE/run PATH="$PLACE/prefix/bin:$PATH" "$@" 3>&- 4>&-
}
