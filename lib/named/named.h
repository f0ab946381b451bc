/*
 * Named sandboxes: entries of the store, whose root is a disk of their own. One that runs has a
 * supervisor, and nothing else keeps track of it. Every call may block, and may come from any
 * thread or process. The caller is trusted, and need not be root.
 */
#pragma once

#include "protocol/sandbox.pb-c.h"
#include "store/store.h"

/* The id of a named sandbox's one container. */
#define NAMED_CONTAINER "main"

/* The file in its run folder where each refusal by its policy gets a line. */
#define NAMED_NOTICES "notices"

/* Where sandboxes are kept, and what their supervisors are started with. */
struct named_host {
	const struct store *store;

	/* Each is optional, and is what the CLI's global option of that name gives. */
	const char *settings_path, *engine, *policy;
	bool systemd_cgroup;

	bool ends_with_caller; /* what this process starts is stopped and removed when it ends */
};

struct named_config {
	const char *name;
	const char *image;		  /* NULL for an empty disk */
	uint64_t disk_bytes;		  /* 0 for the default */
	const Store__Sandbox *sandbox;	  /* with a policy, which may allow nothing */
	const Store__Defaults *overrides; /* of the image's; optional */
	bool disk_only;			  /* leave out the memory that a snapshot has */
	const char *libexec_dir;	  /* needed only without an image */
};

/* Makes the entry of a sandbox, as a draft. */
int named_draft(const struct named_host *host, const struct named_config *config,
		struct store_entry **out, struct bh_err *err);

/* Fails if a record has a text that it could not be stored with. */
int named_check_texts(const Store__Record *record, struct bh_err *err);

/* Makes a sandbox and starts it. A failure leaves nothing, and a kill at most a stopped sandbox. */
int named_create(const struct named_host *host, const struct named_config *config,
		 struct bh_err *err);

/* Starts a stopped sandbox, or resumes a paused one. The caller becomes its supervisor's parent. */
int named_start(const struct named_host *host, const char *name, struct bh_err *err);

/* Sends its processes SIGTERM, kills what is left after grace_ms, and syncs its disk. */
int named_stop(const struct named_host *host, const char *name, int grace_ms, struct bh_err *err);

/* Kills it if it runs. */
int named_remove(const struct named_host *host, const char *name, struct bh_err *err);

/* Those three again, for a caller that has the entry's exclusive lock. */
int named_start_locked(const struct named_host *host, struct store_entry *sandbox,
		       struct bh_err *err);
int named_stop_locked(struct store_entry *sandbox, int grace_ms, struct bh_err *err);
int named_discard_locked(struct store_entry *sandbox, struct bh_err *err);

/* Does what a stop does to its processes on the host, and leaves its record alone. */
int named_end_processes(const struct store_entry *sandbox, int grace_ms, struct bh_err *err);

/* Gives a draft its name and starts it. A failure removes it. */
int named_commit_and_start(const struct named_host *host, struct store_entry *draft,
			   struct bh_err *err);

/* Puts an empty layer on top of an entry's disk. The caller saves the record. */
int named_add_layer(struct store_entry *sandbox, uint64_t disk_bytes, struct bh_err *err);

/* Frees what its disk no longer shows of the layers that are its alone. It must not be running. */
void named_trim_disk(const struct store_entry *sandbox);

/* Stops it, and frees what it no longer uses. With was_running, an unwritten disk is a failure. */
int named_stop_and_tidy(struct store_entry *sandbox, int grace_ms, bool was_running,
			struct bh_err *err);

enum named_state {
	NAMED_STOPPED,
	NAMED_RUNNING,
	NAMED_PAUSED,
};

enum named_state named_state(const struct store_entry *sandbox);
const char *named_state_name(enum named_state state);

/* Asks a running sandbox's guest how much memory it uses. False if that does not answer soon. */
bool named_measure_memory(const struct store_entry *sandbox, uint64_t *bytes);

/*
 * Saves the allow, allow_private and deny of the entry's policy, which the caller has changed under
 * the exclusive lock, and applies them if it runs. Connections that they no longer allow are cut.
 * narrower says that the change takes rules away.
 */
int named_save_egress(struct store_entry *sandbox, bool narrower, struct bh_err *err);

/* Only applies them. */
int named_apply_egress(const struct store_entry *sandbox, struct bh_err *err);

/* The way to a running sandbox. It holds no lock. */
struct named_link {
	int dir_fd; /* its run folder, for the calls of supervisor/client.h */
	Store__Record *record;
	struct named_host host; /* whose store and strings must outlive the link */
	char *name;
};
#define NAMED_LINK_NONE ((struct named_link){ .dir_fd = -1 })

/* Waits for a start or a stop that is under way, and resumes a sandbox that is paused. */
int named_connect(const struct named_host *host, const char *name, struct named_link *out,
		  struct bh_err *err);

/* Suits bh_auto. */
void named_link_close(struct named_link *link);
