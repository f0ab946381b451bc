# The programs behind hack/lint. Each version lays out and judges code in its own way, so every host
# runs Debian 12's: a newer host unpacks them into the cache.
# shellcheck shell=bash

# wrap_linter NAME PROGRAM...: writes linters/NAME, which runs an unpacked program on its own libraries.
wrap_linter() {
	cat >"linters/$1" <<-END
		#!/bin/sh
		root=\${0%/*/*}
		LD_LIBRARY_PATH=$(library_path "\$root") exec "\$root"/usr/bin/${*:2} "\$@"
	END
	chmod 755 "linters/$1"
}

unpack_linters() {
	say "Fetching Debian 12's linters"
	use_suites bookworm
	unpack_with_libraries linters
	mkdir linters
	wrap_linter clang-format clang-format-14
	wrap_linter clang-tidy clang-tidy-14
	wrap_linter mypy python3.11 -m mypy
	wrap_linter shellcheck shellcheck
}

use_pinned_linters() {
	local folder
	on_debian_12 && return
	command -v apt-get >/dev/null || return 0
	folder=$(cached_group linters unpack_linters)
	PATH=$folder/linters:$PATH
}
