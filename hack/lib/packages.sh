# Debian's packages: their names on this host, and how to unpack them without installing them.
# shellcheck shell=bash

on_debian_12() {
	grep -qx VERSION_CODENAME=bookworm /etc/os-release
}

on_debian_13() {
	grep -qx VERSION_CODENAME=trixie /etc/os-release
}

# packages_in GROUP...: prints those groups of hack/packages, by the names that this host knows.
packages_in() {
	local column=3
	! on_debian_13 || column=2
	! on_debian_12 || column=1
	awk -v groups=" $* " -v column="$column" '
		{ sub(/#.*/, "") }
		/^\[/ { gsub(/[][]/, ""); on = index(groups, " " $1 " "); next }
		on && NF { name = column < NF ? $column : $NF; if (name != "-") print name }' "$TOP/hack/packages"
}

# with_libraries PACKAGE...: prints these and the library packages that they need, all but libc.
with_libraries() {
	local packages=("$@") count=0
	while ((${#packages[@]} > count)); do
		count=${#packages[@]}
		mapfile -t packages < <({
			printf '%s\n' "${packages[@]}"
			apt-cache depends --important "${packages[@]}" |
				awk '/Depends: lib/ && $2 != "libc6" { print $2 }'
		} | sort -u)
	done
	printf '%s\n' "${packages[@]}"
}

# Prints the address of the mirror that this host takes Debian from.
debian_mirror() {
	local mirror
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n '1s:/$::p')
	[[ -n $mirror ]] || die "apt knows no Debian mirror: run apt-get update and try again"
	echo "$mirror"
}

# use_suites SUITE...: makes this shell's apt see those suites of the host's mirror and nothing else,
# the last by preference. Their lists stay in the cache, so the host's own are not touched.
use_suites() {
	local mirror suite folder=$BULKHEAD_BUILD_CACHE/suite-${*: -1}
	mirror=$(debian_mirror)
	mkdir -p "$folder/lists/partial"
	export APT_CONFIG=$folder/apt.conf
	(
		flock 9
		for suite; do
			echo "deb $mirror$([[ $suite != *-security ]] || echo -security) $suite main"
		done >"$folder/sources.list"
		printf '%s "%s";\n' APT::Default-Release "${*: -1}" Dir::Cache "$folder" \
			Dir::Etc::SourceList "$folder/sources.list" Dir::Etc::SourceParts /dev/null \
			Dir::State::Lists "$folder/lists" Dir::State::status /dev/null >"$APT_CONFIG"
		apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 update >&2 ||
			say "Cannot update the lists of $*: going on with those that are there"
	) 9>"$folder.lock"
}

# unpack_debs PACKAGE...: unpacks Debian packages into the current folder, installing nothing.
unpack_debs() {
	local deb
	mkdir .debs
	(cd .debs && apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 download "$@") ||
		die "cannot download $*: run apt-get update and try again"
	for deb in .debs/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink
	done
	rm -r .debs
}

# unpack_group GROUP: the same for a group of hack/packages.
unpack_group() {
	local packages
	mapfile -t packages < <(packages_in "$1")
	unpack_debs "${packages[@]}"
}

# unpack_with_libraries GROUP: the same, with the libraries that its packages need.
unpack_with_libraries() {
	local packages
	mapfile -t packages < <(packages_in "$1")
	mapfile -t packages < <(with_libraries "${packages[@]}")
	unpack_debs "${packages[@]}"
}

# library_path FOLDER: prints the LD_LIBRARY_PATH for programs that were unpacked there.
library_path() {
	echo "$1/usr/lib/x86_64-linux-gnu:$1/lib/x86_64-linux-gnu"
}

# cached_group GROUP COMMAND...: `cached`, under a name that changes with the group's packages.
cached_group() {
	cached "$1-$(packages_in "$1" | xargs | cksum | cut -d' ' -f1)" "${@:2}"
}
