#include "vmm/cmdline.h"

#include "base/alloc.h"

static const char common[] =
	/* Whatever goes wrong ends the VM at once. */
	"panic=-1 oops=panic "
	"printk.devkmsg=on cryptomgr.notests noresume "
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

char *vm_kernel_cmdline(enum vm_engine engine, unsigned vcpus, bool mitigations, bool debug)
{
	/*
	 * QEMU keeps what it translated from a page until it sees a write there, and it sees none
	 * by our devices. So an emulated guest clears each page before it gives that a new use.
	 * Elsewhere a page that is cleared twice is one more that a clone must copy.
	 */
	bool clear_pages = engine == VM_ENGINE_QEMU_TCG;

	/* Each byte on the console costs an exit, so only errors go there. dmesg has the rest. */
	return bh_format("%s %s maxcpus=%u init_on_alloc=%d%s loglevel=%d", common,
			 arch_kernel_cmdline(engine), vcpus, clear_pages,
			 mitigations ? "" : " mitigations=off", debug ? 7 : 4);
}
