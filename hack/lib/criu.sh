# criu for the guest, from the distribution's packages, which are unpacked but not installed.
# shellcheck shell=bash

# criu runs tar, and tar runs gzip through a shell, for the contents of a tmpfs.
CRIU_PROGRAMS=(criu tar gzip dash)

# libraries_of PACKAGE...: the library packages that these need directly. The guest has libc.
libraries_of() {
	apt-cache depends --important "$@" | awk '/Depends: lib/ && $2 != "libc6" { print $2 }'
}

make_criu() {
	local packages=("${CRIU_PROGRAMS[@]}") count=0 name
	while ((${#packages[@]} > count)); do
		count=${#packages[@]}
		mapfile -t packages < <({ printf '%s\n' "${packages[@]}" && libraries_of "${packages[@]}"; } | sort -u)
	done
	mkdir bin lib debs
	(cd debs && unpack_debs "${packages[@]}")
	for name in "${CRIU_PROGRAMS[@]}"; do
		find debs -type f -path "*bin/$name" -exec cp {} bin/ \;
	done
	mv bin/dash bin/sh
	LD_LIBRARY_PATH=$(printf '%s:' "$PWD"/debs/{,usr/}lib/*-linux-gnu) ldd bin/* |
		grep -o "$PWD/debs/[^ ]*" | sort -u | xargs cp -t lib
	rm -r debs
}

# Prints a folder whose bin/ and lib/ hold those programs and their libraries.
criu_folder() {
	cached criu-2 make_criu
}
