# Kernels and their modules, for the guest image and the lab.
# shellcheck shell=bash

is_elf() {
	[[ $(head -c 4 "$1" | tr -d '\0') == $'\177ELF' ]]
}

# number_at FILE OFFSET SIZE
number_at() {
	echo $(($(od -An -j "$2" -N "$3" -t "u$3" "$1")))
}

# Copies a file to stdout, undoing any compression that kernels use.
decompress() {
	case $(od -An -N 2 -t x1 "$1") in
	' 1f 8b') gzip -dc "$1" ;;
	' 28 b5') zstd -qdc <"$1" ;;
	' fd 37') xz -dc "$1" ;;
	' 02 21') lz4 -dc <"$1" ;;
	*) cat "$1" ;;
	esac
}

# Writes ./vmlinux from an ELF kernel or a bzImage (Documentation/arch/x86/boot.rst).
extract_vmlinux() {
	local start size
	if is_elf "$1"; then
		cp "$1" vmlinux
		return
	fi
	(($(stat -Lc %s "$1") > 0x250 && $(number_at "$1" 0x202 4) == 0x53726448)) 2>/dev/null ||
		die "$1 is neither an ELF kernel nor a bzImage"
	start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
	size=$(number_at "$1" 0x24c 4)
	# The payload ends in its uncompressed size, which only gzip's format expects.
	(($(number_at "$1" "$start" 2) == 0x8b1f)) || ((size -= 4))
	dd if="$1" of=payload iflag=skip_bytes,count_bytes skip="$start" count="$size" bs=1M status=none
	decompress payload >vmlinux
	rm payload
	is_elf vmlinux || die "$1 is not compressed with gzip, lz4, xz or zstd"
}

# prepare_kernel IMAGE [MODULES]: fills the current folder with vmlinux, a file with its release,
# and lib/modules/RELEASE, indexed.
prepare_kernel() {
	local release
	extract_vmlinux "$1"
	release=$(grep -aoPm1 'Linux version \K\d\S+' vmlinux) || die "$1 is not a Linux kernel"
	release=${release%%$'\n'*}
	echo "$release" >release
	mkdir -p "lib/modules/$release"
	[[ -n ${2-} ]] || return 0
	[[ -f $2/modules.builtin ]] || die "$2 is not a folder of modules: it lacks modules.builtin"
	tar -C "$2" -c --exclude=./build --exclude=./source . |
		tar -C "lib/modules/$release" -x --no-same-owner
	depmod -b . "$release"
}

prepare_debian_kernel() {
	say "Fetching $1"
	mkdir package
	(cd package && unpack_debs "$1")
	prepare_kernel package/boot/vmlinuz-* "$(find package -type d -path '*/lib/modules/*' -prune)"
	rm -r package
}

# reach_package NAME: Debian 12 has these kernels only in its security suite, which the sources of a
# bare root lack. If so, this shell's apt uses the one beside its mirror.
reach_package() {
	apt-cache show "$1" &>/dev/null && return
	! on_debian_12 || use_suites bookworm-security
	apt-cache show "$1" &>/dev/null ||
		die "apt does not know $1: add Debian's security suite to its sources and run apt-get update, or name a kernel in GUEST_KERNEL"
}

# current_kernel METAPACKAGE: prints the name of the package that holds its kernel.
current_kernel() {
	apt-cache depends "$1" | awk '/Depends: linux-image/ && !seen++ { print $2 }'
}

# Prints the folder that holds Debian's current cloud kernel, prepared.
debian_kernel() (
	local package note=$BULKHEAD_BUILD_CACHE/kernel-package
	# Asking apt takes a second, and its answer changes only with its lists.
	if [[ -s $note && ! /var/lib/apt/lists -nt $note && -d $BULKHEAD_BUILD_CACHE/$(<"$note") ]]; then
		package=$(<"$note")
	else
		package=$(packages_in guest-kernel)
		# Later releases have left Linux 6.12 behind.
		on_debian_12 || on_debian_13 || use_suites trixie
		reach_package "$package"
		package=$(current_kernel "$package")
		mkdir -p "$BULKHEAD_BUILD_CACHE"
		echo "$package" >"$note.$$"
		mv "$note.$$" "$note"
	fi
	cached "$package" prepare_debian_kernel "$package"
)

prepare_old_kernel() {
	use_suites bookworm
	prepare_debian_kernel "$(current_kernel "$(packages_in old-kernel)")"
}

# The same for Linux 6.1, which Debian 12 installs by default.
old_kernel() {
	cached linux-6.1 prepare_old_kernel
}

# named_kernel IMAGE [MODULES]: the same for a kernel of the user's.
named_kernel() {
	local image modules='' key
	[[ -f $1 ]] || die "$1: no such kernel"
	[[ -z ${2-} || -d $2 ]] || die "$2: no such folder of modules"
	image=$(realpath "$1")
	[[ -z ${2-} ]] || modules=$(realpath "$2")
	key=$(find "$image" ${modules:+"$modules"} -type f -printf '%p %s %T@\n' | sort | sha256sum)
	cached "kernel-${key::16}" prepare_kernel "$image" "$modules"
}

# copy_modules KERNEL FOLDER NAME...: puts modules and those that they need into a folder,
# uncompressed, and lists them in FOLDER/order. Built-in ones need nothing; absent ones are reported.
copy_modules() {
	local kernel=$1 folder=$2 release path file
	shift 2
	release=$(<"$kernel/release")
	mkdir -p "$folder"
	: >"$folder/order"
	[[ -f $kernel/lib/modules/$release/modules.dep ]] || return 0
	while read -r path; do
		file=${path##*/}
		file=${file%.ko*}.ko
		decompress "$path" >"$folder/$file"
		echo "$file" >>"$folder/order"
	done < <(modprobe -C /dev/null -d "$kernel" -S "$release" --show-depends -a "$@" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
}

# Writes a folder to stdout as an initramfs whose bytes depend only on names, contents and modes.
pack_initramfs() (
	cd "$1" || exit
	chmod -R u=rwX,go=rX .
	find . -exec touch -hd @0 {} +
	find . -mindepth 1 -printf '%P\n' | LC_ALL=C sort | cpio -o -H newc -R 0:0 --reproducible --quiet
)
