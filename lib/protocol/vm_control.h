/*
 * What a supervisor and its bulkhead-vm processes say to each other, over a SOCK_SEQPACKET socket.
 * Both come from one release. Requests are trusted; replies are not.
 */
#pragma once

#include "base/err.h"
#include "base/fd.h"
#include "protocol/fs_owner.h"
#include "protocol/vm.h"

/* Where a new process finds the socket. */
#define CONTROL_FD 3

/* Raised with every change to this file, since an upgrade can fall between the two execs. */
#define CONTROL_VERSION 14

/* How bulkhead-vm exits. An engine calls _exit with one, from any thread, after logging why. */
enum engine_exit {
	ENGINE_EXIT_FAILED = 1,
	ENGINE_EXIT_GUEST_STOPPED = 2, /* it panicked, rebooted or powered off */
};

/* A line that begins so on the stderr of bulkhead-vm is a notice for the sandbox's user. */
#define CONTROL_NOTICE_MARK "bulkhead-vm notice: "

/* The limits of a saved machine's state, and of the name of QEMU's machine type. */
#define CONTROL_STATE_BYTES_MAX (32 * BH_MIB)
#define CONTROL_BOARD_SIZE 32

enum launch_fd {
	LAUNCH_KVM,
	LAUNCH_KERNEL,
	LAUNCH_INITRAMFS,
	LAUNCH_TEMPLATE_MEMORY,
	LAUNCH_TEMPLATE_STATE,
	LAUNCH_PAGE_LISTS, /* a template's or a snapshot's, to prefetch */
	LAUNCH_SNAPSHOT,   /* a packed machine.State, whose layers follow */
	LAUNCH_FIRST_LAYER,
	LAUNCH_LAST_LAYER = LAUNCH_FIRST_LAYER + VM_LAYERS_MAX - 1,
	LAUNCH_SHARE, /* the mount namespace of a VM whose place this one takes */
	/* Between bulkhead-vm and QEMU. */
	LAUNCH_RAM,
	LAUNCH_SPARE_RAM,
	LAUNCH_MONITOR,
	LAUNCH_VSOCK,
	LAUNCH_FS,
	LAUNCH_QTEST, /* only under emulation, or for a savable VM */
	LAUNCH_FD_COUNT,
};

/* The first message. A process does nothing until it has come. */
struct launch {
	uint32_t version;
	enum vm_engine engine;
	uint32_t vcpus;
	uint32_t vcpus_max;
	uint64_t memory_bytes;
	uint64_t memory_max_bytes;
	bool mitigations; /* for a guest that boots */
	bool debug;
	bool has_disk;
	bool for_template;
	bool from_template; /* or from a snapshot: the guest does not boot */
	bool savable;
	char board[CONTROL_BOARD_SIZE]; /* what a snapshot was saved on, or empty */
	bool share_pages;
	int fds[LAUNCH_FD_COUNT]; /* -1 where absent */
};

/* Returns a launch of this version with no descriptor, and with all else zero. */
struct launch launch_new(void);
void launch_close(struct launch *launch);

int launch_send(int socket_fd, const struct launch *launch, struct bh_err *err);
int launch_receive(int socket_fd, struct launch *out, struct bh_err *err);

enum control_type {
	CONTROL_CONNECT,     /* a stream socket */
	CONTROL_LISTEN,	     /* a SOCK_SEQPACKET socket */
	CONTROL_SET_NIC,     /* a tap, or nothing */
	CONTROL_SET_DISK,    /* a disk's files, the base first */
	CONTROL_ADD_VCPU,    /* nothing; slot is its number */
	CONTROL_GROW_MEMORY, /* nothing */
	CONTROL_PROTECT,     /* a file with a packed policy.Tree */
	CONTROL_UNPROTECT,   /* nothing */
	CONTROL_REFUSALS,    /* a SOCK_SEQPACKET socket */
	CONTROL_BRIDGE,	     /* a SOCK_SEQPACKET socket */
	CONTROL_SET_OWNER,   /* nothing */
	CONTROL_JOURNAL,     /* a journal's two files, and a file of vm_keep_journal's paths */
	CONTROL_ONLY_PUBLIC, /* nothing; container is the tree's number */
	CONTROL_WRITE_BACK,  /* a SOCK_SEQPACKET socket, for one struct fs_write_back_status */
	CONTROL_SAVE,	     /* a template's memory and its state */
	CONTROL_LIST_PAGES,  /* a file, for the pages that a trial or a restored guest has used */
	/* Only for a savable VM. */
	CONTROL_PAUSE,	      /* nothing */
	CONTROL_LOAD_DEVICES, /* nothing */
	CONTROL_RESUME,	      /* nothing */
	CONTROL_SNAPSHOT,     /* a pipe, for a struct control_snapshot and what follows it */
	CONTROL_MAP_LAYER,    /* the file that now holds that snapshot's pages */
};

struct control_request {
	enum control_type type;
	uint32_t serial; /* from 1, or 0 for no reply */
	uint32_t host_port;
	uint32_t guest_port;
	uint32_t slot;
	uint32_t container;
	char folder[16];
	bool retry;
	bool only_named;
	uint64_t total_bytes;
	uint32_t lost_layers; /* bits for the layers that a snapshot cannot refer to */
	struct fs_owner owner;
};

/* The start of a snapshot's stream. A packed machine.State follows, and then the new layer. */
struct control_snapshot {
	uint64_t state_bytes;
	uint64_t layer_bytes;
	uint64_t kept_layers; /* bits for the VM's layers that come before the new one */
	char board[CONTROL_BOARD_SIZE];
};

/* The launch has the serial 0. Its reply brings a new share: see vmm_jail_process. */
struct control_reply {
	uint32_t serial;
	int32_t code; /* an errno, or 0 */
	char text[512];
};

/* failure is NULL for a success, and fds may be. */
void control_send_reply(int socket_fd, uint32_t serial, const struct bh_err *failure,
			const struct bh_fds *fds);

/* Skips late replies to earlier requests. -EPIPE if the process has gone. */
int control_await_reply(int socket_fd, uint32_t serial, int timeout_ms, struct bh_fds *fds,
			struct bh_err *err);
