/*
 * A virtual machine as its supervisor sees it: jailed processes, and the requests that they take.
 * Those processes may be compromised, so nothing that they say is trusted and no call here waits
 * for them without a limit. Thread-safe.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "policy/policy.pb-c.h"
#include "protocol/fs_owner.h"
#include "protocol/vm.h"

/* Returns "auto", "kvm", "qemu-kvm" or "qemu-tcg". */
const char *vm_engine_name(enum vm_engine engine);
int vm_engine_parse(const char *name, enum vm_engine *out, struct bh_err *err);

/*
 * Checks that this host can run an engine other than auto. If not, err says why and how to mend it.
 */
int vm_engine_probe(enum vm_engine engine, const char *qemu_path, struct bh_err *err);

struct vm_config {
	enum vm_engine engine;	   /* not auto */
	const char *program_path;  /* bulkhead-vm */
	const char *qemu_path;	   /* NULL to look in the usual places */
	const char *image_dir;	   /* holds vmlinux and initramfs */
	unsigned vcpus;		   /* at boot, numbered from 0 */
	unsigned vcpus_max;	   /* vm_add_vcpu takes the numbers below this */
	uint64_t memory_bytes;	   /* at boot */
	uint64_t memory_max_bytes; /* what vm_grow_memory can reach */
	bool debug;
	bool savable;  /* it can be paused and saved: see vm/snapshot/snapshot.h */
	bool has_disk; /* only then does its jail allow what vm_set_disk needs */

	const char *template_dir; /* the cache of templates; NULL to boot every time */
	bool private_pages;	  /* copy a template's memory instead of sharing it */
	bool for_template;	  /* set only within this layer */
	int boot_timeout_ms;	  /* for the guest that becomes a template; 0 for a minute */

	/* Called for each new process before it does any work: the moment to put it in a cgroup. */
	int (*adopt)(void *context, pid_t pid, struct bh_err *err);
	/* Optional. Asked while a template is made or waited for; true makes the launch fail. */
	bool (*is_cancelled)(void *context);
	void *context;
};

struct vm;

/*
 * Returns once the jail stands, while the guest is still starting. If its template is missing, that
 * is made first, by processes that are not adopted. The processes die with the caller's process,
 * whichever of its threads called. What config points to must last as long as the VM.
 */
int vm_launch(const struct vm_config *config, struct vm **out, struct bh_err *err);

/*
 * Returns a socket for calls to the agent, without waiting for it. Report how the first call went
 * with vm_confirm or vm_fall_back: until then other connections to a clone are held back.
 */
int vm_connect_agent(struct vm *vm, struct bh_err *err);

/*
 * Says that the agent has answered. If it took a boot to get there, the template is removed. Treat
 * a failure as that of the call.
 */
int vm_confirm(struct vm *vm, struct bh_err *err);

/*
 * Says that the agent has failed to answer, for the reason in err. If the VM was a clone, a guest
 * now boots in its place, with the same share and requests: connect to its agent and try again.
 */
int vm_fall_back(struct vm *vm, struct bh_err *err);

/*
 * These return handles on the share. The share is the root of the VM process's mount namespace, and
 * read-only there. vm_share_fd is a writable handle on that same directory, for making mount
 * points. Both stay the VM's.
 */
int vm_mount_namespace_fd(const struct vm *vm);
int vm_share_fd(const struct vm *vm);

/*
 * Returns a stream socket that is connected to guest_port, from host_port, or that reaches its end
 * if the guest refuses. It does not wait for the guest. With retry, a refusal means "not yet".
 */
int vm_connect(struct vm *vm, uint32_t host_port, uint32_t guest_port, bool retry,
	       struct bh_err *err);

/* Does vm_connect with retry, waits for the VM's process, and fails if that has no room for it. */
int vm_connect_checked(struct vm *vm, uint32_t host_port, uint32_t guest_port, struct bh_err *err);

/*
 * Returns a SOCK_SEQPACKET socket. Each connection that the guest makes to host_port arrives on it
 * as one byte with one stream socket. Closing it ends the listening.
 */
int vm_listen(struct vm *vm, uint32_t host_port, struct bh_err *err);

/*
 * Has the file server refuse, hold and hide files in a tree. Call it before the guest can reach it.
 */
int vm_protect(struct vm *vm, const Policy__Tree *tree, struct bh_err *err);

/* Makes all that the guest writes to the share one user's. Call it before the guest has a file. */
int vm_set_owner(struct vm *vm, const struct fs_owner *owner, struct bh_err *err);

struct bh_buf;

/*
 * Has the file server record the guest's changes in the files of journal/format.h. paths has two
 * strings for each mount: its path in the share, and on the host or "" to leave it out.
 */
int vm_keep_journal(struct vm *vm, int fd, int contents_fd, uint64_t limit_bytes,
		    const struct bh_buf *paths, struct bh_err *err);

/* Hides what others may not read, within the mounts of one tree. Call it before that is shared. */
int vm_show_only_public(struct vm *vm, uint32_t tree, struct bh_err *err);

/* Lets the file server forget the patterns beneath a folder at the share's top, which is gone. */
int vm_unprotect(struct vm *vm, const char *folder, struct bh_err *err);

/*
 * Returns a SOCK_SEQPACKET socket, on which each refusal arrives as one packet of its path in the
 * share. Refusals wait while it is not read.
 */
int vm_refusals(struct vm *vm, struct bh_err *err);

/*
 * Returns the socket of protocol/fs_bridge.h. With only_named, it is used only for FIFOs that are
 * mounts.
 */
int vm_bridge_requests(struct vm *vm, bool only_named, struct bh_err *err);

struct fs_write_back_status;

/* Asks the file server how the write-back of a container's mappings stands. */
int vm_write_back_status(struct vm *vm, uint32_t container, int timeout_ms,
			 struct fs_write_back_status *out, struct bh_err *err);

/*
 * Puts a tap and a table from net_flows_create behind the NIC in a slot, or with -1 takes them
 * away. Both stay the caller's.
 */
int vm_set_nic(struct vm *vm, unsigned slot, int tap_fd, int flows_fd, struct bh_err *err);

/*
 * Gives the guest a disk of the named files in a folder, the base first. Only the last is written.
 * A later call flushes the disk and goes on with another list of the same size and content. Once it
 * has succeeded, the VM can never again write to an earlier top. Make one such call at a time.
 */
int vm_set_disk(struct vm *vm, const char *folder, char **names, size_t count, struct bh_err *err);

/* Gives the VM a vCPU unless it has it already. The guest uses it once its agent is told to. */
int vm_add_vcpu(struct vm *vm, unsigned number, struct bh_err *err);

/* Offers the guest memory up to a total, rounded up to VM_MEMORY_STEP_BYTES. It never shrinks. */
int vm_grow_memory(struct vm *vm, uint64_t total_bytes, struct bh_err *err);

/*
 * Blocks until the VM has ended and is reaped. why says how: killed, crashed, or stopped. Meanwhile
 * it ends a clone that is silent, so that the first call to its agent fails.
 */
void vm_wait(struct vm *vm, struct bh_err *why);

/* Copies the last lines of the guest kernel's and the processes' log, fit for a terminal. */
void vm_log_tail(struct vm *vm, char *out, size_t size);

/* Has a thread of the VM's call the listener with each warning for the user. They are untrusted. */
void vm_listen_for_notices(struct vm *vm, void (*listener)(void *context, const char *text),
			   void *context);

/* Kills every process, and does not wait. */
void vm_kill(struct vm *vm);

/* Kills and reaps what is left. No other call may be running. */
void vm_free(struct vm *vm);
BH_DEFINE_AUTO(struct vm *, vm_free)
