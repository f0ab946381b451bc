#include "vmm/cmdline.h"

#include "base/alloc.h"
#include "base/file.h"

static const char common[] =
	/* Whatever goes wrong ends the VM at once. */
	"panic=-1 oops=panic "
	"console=ttyS0 8250.nr_uarts=1 printk.devkmsg=on "
	/* Do not probe, test or wait for hardware that is not there. */
	"no_timer_check tsc=reliable i8042.noaux i8042.nokbd i8042.nomux i8042.nopnp "
	"cryptomgr.notests noresume "
	/* Nothing may wake an idle guest, nor take a pause for a lockup. */
	"nowatchdog rcupdate.rcu_cpu_stall_suppress=1 "
	"sysctl.vm.compaction_proactiveness=0 "
	/* Freed pages would wait in a CPU's own list, up to an eighth of RAM, and go unreported. */
	"sysctl.vm.percpu_pagelist_high_fraction=256 "
	/* A new slab is written all through, and each page that a clone writes is a copy. */
	"slab_max_order=0 "
	/* For the same reason, no name lands on a page of its own. */
	"dhash_entries=32768 ihash_entries=16384 "
	"mhash_entries=512 mphash_entries=512 "
	/* Unmounting and leaving namespaces wait for grace periods. */
	"rcupdate.rcu_expedited=1 "
	/* Memory that virtio-mem adds is usable at once. No device needs bounce buffers. */
	"memhp_default_state=online swiotlb=noforce "
	"audit=0 lsm=landlock,yama";

/*
 * A page that is cleared twice is one more that a clone must copy. The kernel would prefer the bare
 * TSC, unchecked, but only kvm-clock stays right where the host's TSC is unstable.
 */
#define ON_KVM "init_on_alloc=0 clocksource=kvm-clock"

static const char *const by_engine[] = {
	[VM_ENGINE_KVM] = "reboot=acpi,panic_warm pci=off " ON_KVM,
	[VM_ENGINE_QEMU_KVM] = "reboot=t pci=lastbus=0 " ON_KVM,
	/*
	 * QEMU 7.2 can leave rubbish in the flags after a cmpxchg16b, which crashes the kernel.
	 * QEMU keeps what it translated from a page until it sees a write there, and it sees none
	 * by our devices. So the guest clears each page before it gives that a new use.
	 */
	[VM_ENGINE_QEMU_TCG] = "reboot=t pci=lastbus=0 clearcpuid=cx16 init_on_alloc=1",
};

/* Of two settings the last holds. What follows "--" is not the kernel's. */
bool vm_cmdline_disables_mitigations(const char *cmdline)
{
	bh_auto(bh_freep) char *copy = bh_strdup(cmdline);
	char *rest = copy, *word;
	bool off = false;

	while ((word = strsep(&rest, " \n")) && !bh_streq(word, "--"))
		if (bh_skip_prefix(word, "mitigations="))
			off = bh_streq(word, "mitigations=off");
	return off;
}

bool vm_wants_mitigations(enum vm_engine engine)
{
	bh_auto(bh_buf_free) struct bh_buf host = { 0 };
	struct bh_err ignored;

	if (engine == VM_ENGINE_QEMU_TCG) /* an emulated CPU does not speculate */
		return false;
	bh_read_file(AT_FDCWD, "/proc/cmdline", 64 * BH_KIB, &host, &ignored);
	return !vm_cmdline_disables_mitigations(bh_buf_text(&host));
}

char *vm_kernel_cmdline(enum vm_engine engine, bool mitigations, bool debug)
{
	/* Each byte on the console costs an exit, so only errors go there. dmesg has the rest. */
	return bh_format("%s %s%s loglevel=%d", common, by_engine[engine],
			 mitigations ? "" : " mitigations=off", debug ? 7 : 4);
}
