/*
 * A node is a file that the guest has looked up, like the kernel's inode, and a name is what the
 * guest knows it by, like a dentry. A node holds no descriptor: the server finds its file again
 * through its names, and checks the file against its identity.
 *
 * A file is one node by whichever mount of a superblock it is reached, so that containers share its
 * pages, sockets and FIFOs. A directory is one node for each mount, because the guest's kernel
 * gives a directory one parent.
 *
 * The server's lock guards each field that is neither constant nor atomic.
 */
#pragma once

#include "fs/core/fd.h"
#include "fs/core/table.h"

/* The kinds of the guest's superblocks, which superblock.h explains. */
enum fs_superblock {
	FS_SUPERBLOCK_NONE,    /* the main one, outside any container */
	FS_SUPERBLOCK_MAIN,    /* the one that the share is mounted with */
	FS_SUPERBLOCK_VOLUMES, /* one for each device that holds volumes */
	FS_SUPERBLOCK_ROOTS,   /* one for each device that holds containers' roots */
};

/* Where a folder lies on the way to the files that public.h is about. */
enum fs_public_depth {
	FS_PUBLIC_ELSEWHERE,
	FS_PUBLIC_FOLDER, /* at the share's top */
	FS_PUBLIC_ROOT,	  /* in that folder's root, which only holds mount points */
	FS_PUBLIC_WITHIN,
};

/* What the server needs to know of one of the host's mounts. */
struct fs_mount {
	uint32_t number; /* is the server's own, since the kernel reuses its mount ids */
	uint32_t device; /* the files of this device keep their inode numbers in the guest */
	uint16_t flags;	 /* as statfs gives them */
	uint8_t superblock;
	uint8_t public_depth;
	bool root_has_main; /* its container's root is on the main superblock */
	bool read_only;
	bool overlay;
	bool local; /* every change goes through the host's kernel, which can report it */
};

struct fs_identity {
	uint64_t ino;
	uint64_t birth_ns; /* tells the uses of an inode number apart, and is 0 if unknown */
	uint32_t device;
	uint32_t type; /* the S_IFMT bits */
};

struct fs_name {
	struct fs_link link;
	struct fs_node *dir; /* holds a reference */
	struct fs_node *node;
	struct fs_name *prev, *next; /* list the node's names, the latest first */
	struct fs_mount mount;
	char text[];
};

struct fs_node {
	struct fs_link link;
	uint64_t id;
	struct fs_identity
		identity;      /* only fs_node_set_file changes it; id and mount are constant */
	struct fs_mount mount; /* the mount in which it was first seen */
	uint64_t lookups;      /* counts the guest's references */
	uint32_t refs;	       /* counts the server's references */
	/* A directory counts the removals of its names. A file holds an fs_content_version. */
	uint32_t version;
	uint32_t brief_ms; /* the low bits of when the guest last got a brief timeout for it */
	uint16_t renaming; /* counts a directory's renames in progress: see fs_rename_begin */

	bool hashed; /* it can be found by its identity */
	/* It is a hard link on overlayfs, which a copy-up may separate from the other links. */
	atomic_bool by_name;
	atomic_bool superseded;	   /* its names lead to another node, unknown to the guest */
	atomic_bool acl_restricts; /* the directory has a hidden ACL that may deny a search */
	atomic_bool outside_trees; /* nothing in the directory can be held or hidden */
	atomic_bool bridged;	   /* the agent may look it up by its id: see ops/bridge.h */
	atomic_bool serves;	   /* it is a socket that a server in the guest has made */
	bool mount_root;
	bool bind_source;  /* the agent bind-mounts it onto its place: see superblock.h */
	bool stub;	   /* it is a bind source that FS_LOCATE did not report */
	bool coherent;	   /* the feed reports every change that the host makes to it */
	bool watch_failed; /* the host had no watch to spare, and its watchers have been told */
	bool written;	   /* the guest has written to it since version was taken */

	struct fs_name *names; /* a directory has one at most */
	struct fs_fd *cached;
	struct fs_handle *handles;

	/* These belong to mappings/, locks/ and watch/. The atomic ones may be tested unlocked. */
	struct fs_mapped *_Atomic mapped;
	struct fs_lease *_Atomic lease;
	struct fs_watch *watch;
	struct fs_node *next_alias; /* the next node with the same watch */
};

/* What the host has under a name. */
struct fs_found {
	struct statx stat;
	struct fs_mount mount; /* has the number 0 if this is the root of a mount */
	bool located;	       /* FS_LOCATE found it, so the agent will bind it without a stub */
};

static inline bool fs_is_dir(const struct fs_node *node)
{
	return S_ISDIR(node->identity.type);
}
