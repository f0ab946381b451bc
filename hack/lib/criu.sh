# criu for the guest, from the distribution's packages, which are unpacked but not installed.
# shellcheck shell=bash

# Each of the group's packages is named after its program. The guest has libc.
make_criu() {
	local name
	mkdir bin lib debs
	(cd debs && unpack_with_libraries criu)
	for name in $(packages_in criu); do
		find debs -type f -path "*bin/$name" -exec cp {} bin/ \;
	done
	mv bin/dash bin/sh
	LD_LIBRARY_PATH=$(library_path "$PWD/debs") ldd bin/* |
		grep -o "$PWD/debs/[^ ]*" | sort -u | xargs cp -t lib
	rm -r debs
}

# Prints a folder whose bin/ and lib/ hold those programs and their libraries.
criu_folder() {
	cached criu-2 make_criu
}
