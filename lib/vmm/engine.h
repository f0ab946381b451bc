/*
 * Inside bulkhead-vm: what runs the guest and carries its devices. All of it runs in the jail,
 * where no path leads anywhere, so every file comes as a descriptor. The guest's console is stderr.
 */
#pragma once

#include "jail/jail.h"
#include "protocol/vm_control.h"
#include "virtio/fs.h"
#include "vmm/snapshot/snapshot.h"

/* The places for devices that are added to a running guest. A template has them all empty. */
enum engine_slot {
	ENGINE_SLOT_FIRST_NIC,
	ENGINE_SLOT_DISK = ENGINE_SLOT_FIRST_NIC + VM_NICS_MAX,
	ENGINE_SLOT_COUNT,
};

/* It outlives the engine. Descriptors are -1 where absent, and the engine closes them when done. */
struct engine_machine {
	struct bh_loop *loop;
	unsigned vcpus;	    /* at boot, numbered from 0 */
	unsigned vcpus_max; /* add_vcpu takes the numbers below this */
	uint64_t memory_bytes;
	uint64_t memory_max_bytes;
	bool mitigations;
	bool debug;
	bool savable;
	bool has_disk;
	bool for_template; /* it boots only to be saved, or resumes only for a trial run */

	struct virtio_device *vsock;
	struct virtio_device *fs;

	int pagemap_fd; /* the process's own, if it may have to save its guest */
	int kvm_fd;
	int kernel_fd;
	int initramfs_fd;

	/* What save wrote, read-only. With these the guest resumes instead of booting. */
	int template_memory_fd;
	int template_state_fd;
	int page_lists_fd; /* what list_pages wrote; only for the kvm engine */
	bool share_pages;  /* map the template's memory; otherwise copy it */

	struct snapshots snapshots;

	/* For the QEMU engine: the guest's RAM, and sockets whose peers QEMU holds. */
	struct {
		int ram_fd;
		int monitor_fd;
		int vsock_fd;
		int fs_fd;
		int qtest_fd;
		bool emulated;
		int spare_ram_fd; /* only for a savable machine */
	} qemu;
};

/* Embedded in each engine's own structure. */
struct engine {
	const struct engine_ops *ops;
};

/* All are called on the event loop. The process ends by exiting, so nothing is destroyed. */
struct engine_ops {
	/*
	 * Builds the machine, with no capability and before the calling thread has a seccomp
	 * filter. It makes no thread, since that would have none either.
	 */
	int (*create)(struct engine_machine *machine, struct engine **out, struct bh_err *err);
	/*
	 * What the file server's threads need besides their own calls, and whether they run vCPUs.
	 */
	struct virtio_fs_threads file_threads;
	/* What the event loop's thread needs afterwards, beyond the devices' own calls. */
	const struct jail_syscall *syscalls;
	/* And what it needs for a template's save and trial, which a tenant's VM may never do. */
	const struct jail_syscall *template_syscalls;
	/* And what a savable machine needs. */
	const struct jail_syscall *snapshot_syscalls;
	/* And what it needs for add_vcpu, which a VM that starts with all its vCPUs may not do. */
	const struct jail_syscall *vcpu_syscalls;

	int (*start)(struct engine *engine, struct bh_err *err);

	/* Shows the guest a device, which then lives as long as the process. Once for each slot. */
	int (*add_device)(struct engine *engine, enum engine_slot slot,
			  struct virtio_device *device, struct bh_err *err);
	/* Adds a vCPU, which waits for the guest to start it. One that exists stays as it is. */
	int (*add_vcpu)(struct engine *engine, unsigned number, struct bh_err *err);
	int (*grow_memory)(struct engine *engine, uint64_t total_bytes, struct bh_err *err);

	/*
	 * Stops the guest for good, and writes a template to two empty files. Pages of zeroes are
	 * left as holes. The devices are idle, and none was added.
	 */
	int (*save)(struct engine *engine, int memory_fd, int state_fd, struct bh_err *err);
	/* Appends a list of the pages that a trial run has needed so far. Optional. */
	int (*list_pages)(struct engine *engine, int fd, struct bh_err *err);

	/* The rest is for a savable machine. One that is restored from a snapshot starts paused. */

	/* Stops the vCPUs and the devices. After a failure the guest runs on. */
	int (*pause)(struct engine *engine, struct bh_err *err);
	/* Gives the devices of a restored machine their state, and runs no vCPU. */
	int (*load_devices)(struct engine *engine, struct bh_err *err);
	int (*resume)(struct engine *engine, struct bh_err *err);
	/* Saves all of a paused machine but its memory. */
	int (*save_state)(struct engine *engine, Machine__State *out,
			  char board[static CONTROL_BOARD_SIZE], struct bh_err *err);
	struct page_areas (*memory)(struct engine *engine);
	/* Sets a bit for each page that may differ from what the snapshots' map says. */
	int (*find_changes)(struct engine *engine, uint64_t *changed, struct bh_err *err);
	/* Hears that parts of the memory were mapped anew. NULL if the engine cannot map layers. */
	void (*remapped)(struct engine *engine);
};

extern const struct engine_ops kvm_engine_ops;
extern const struct engine_ops qemu_engine_ops;
