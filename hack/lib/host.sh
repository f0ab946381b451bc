# What the scripts ask of the host, and change on it.
# shellcheck shell=bash

SETTINGS=/etc/bulkhead/config.json
EMULATION_SETTINGS='{"version": 1, "allow_emulation": true}'

# A /dev/kvm without these flags is a software backend, on which a stock kernel does not boot.
have_kvm() {
	[[ -c /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo
}

# install_packages GROUP...: installs what nothing provides yet, and leaves apt ready for downloads.
install_packages() {
	local missing apt=(apt-get -q -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
	command -v apt-get >/dev/null || die "this needs Debian's apt: docs/install.md has the steps for other systems"
	mapfile -t missing < <(packages_in "$@" | grep -vxFf <(
		dpkg-query -Wf '${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' | tr -s ', ' '\n'
	))
	if ((${#missing[@]})) || [[ ! -d $BULKHEAD_BUILD_CACHE ]]; then
		say "Updating apt's lists"
		# One unreachable source, perhaps not Debian's, need not stop the rest.
		"${apt[@]}" -q update || say "apt-get update failed: going on with the lists that are there"
	fi
	((${#missing[@]})) || return 0
	say "Installing ${missing[*]}"
	DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null |
		sed -un 's/^\(Fetched\|Setting up\)/    &/p' >&2
}

# After sudo, gives build/ back to the owner of the checkout.
return_build_folder() {
	[[ -O $TOP || ! -d $TOP/build ]] || chown -hR --from=0 --reference="$TOP" "$TOP/build"
}

allow_emulation_if_needed() {
	have_kvm && return
	say "This host has no usable KVM, so guests will be emulated by QEMU. That is slow, and QEMU"
	say "does not promise that emulation is a security boundary: bulkhead's jail is the boundary."
	if [[ ! -e $SETTINGS ]]; then
		install -Dm 644 <(echo "$EMULATION_SETTINGS") "$SETTINGS"
		say "Allowed emulation in $SETTINGS"
	elif ! jq -e .allow_emulation "$SETTINGS" &>/dev/null; then
		say "$SETTINGS is yours and was left alone. To run here it needs \"allow_emulation\": true"
	fi
}

# The steps that hack/quickstart and hack/install share.
set_up_and_build() {
	if have_kvm; then
		install_packages build
	else
		install_packages build emulation
	fi
	say "Building"
	"$TOP/hack/build"
	return_build_folder
}
