/* What `bulkhead do` makes of its options: a sandbox to visit, and a command to run in it. */
#pragma once

#include "access.h"
#include "do/profile_flags.h"
#include "named/data.h"
#include "named/visit.h"
#include "undo/run.h"
#include "view/outside.h"

struct do_args {
	struct access_args access;
	const char *workspace, *rootfs, *image, *name, *user, *disk, *undo_limit;
	struct cli_list publish, profiles, unprotect, hide, unhide;
};

extern const struct cli_option do_options[];

struct do_user {
	char *name, *shell;
	char *home; /* has the path of the host's, and is on the sandbox's disk */
	uid_t uid;
	gid_t gid;
};

struct do_plan {
	const struct globals *globals;
	struct do_args *args;
	char **command; /* ends with NULL; without a word it is a shell */
	char **words;	/* that the arguments and the command were parsed from */
	struct profile_set profiles;
	struct data data;
	char *workspace;   /* a real path, which is mounted for writing after the steps' prepare */
	char *working_dir; /* a real path within that */
	char *git_dir;	   /* its git folder if that lies outside it, also for writing; or NULL */
	struct outside outside; /* what is hidden around a subfolder, after repository.c's step */
	struct do_user user;
	bool host_programs; /* there is neither --image nor --rootfs */
	bool terminal;	    /* the command gets one */
	uint64_t timeout_ms;
	Store__Sandbox *sandbox;
	struct named_visit visit;
	struct undo_run run; /* has no record before journal.c's step */
};

/* A part of what `do` does around the command. Each function is optional. */
struct do_step {
	/* May change the arguments and the command, which are all that is set so far. */
	int (*options)(struct do_plan *plan, struct bh_err *err);
	/* Adds to the sandbox's description, and changes nothing on the host. */
	int (*prepare)(struct do_plan *plan, struct bh_err *err);
	/* Runs with the sandbox locked. With visit.first, the description may still change. */
	int (*before)(struct do_plan *plan, struct bh_err *err);
	/* Runs once the sandbox does, before the command. */
	int (*started)(struct do_plan *plan, struct bh_err *err);
	/* Runs in reverse order, unless before failed. With visit.last, the VM has ended. */
	int (*after)(struct do_plan *plan, struct bh_err *err);
};

/* plan.c */

/* Fills in what the options say. */
int do_plan_begin(struct do_plan *plan, struct bh_err *err);

/* Adds the workspace and each --mount, once the steps have prepared. */
int do_plan_add_mounts(struct do_plan *plan, struct bh_err *err);

/* Describes the sandbox as it last ran, but for what the steps find out anew at each start. */
void do_plan_resume(struct do_plan *plan, const Store__Sandbox *stored);

/* Suits bh_auto. */
void do_plan_free(struct do_plan *plan);

/* Shares a file or folder of the host, live. source has no symlink in it. */
void do_add_mount(struct do_plan *plan, const char *source, const char *destination, bool writable);

/* Whether a --mount already puts something at a path of the sandbox. */
bool do_is_mounted(const struct do_plan *plan, const char *path);

/* A sandbox with a name stores these for `sandbox exec`, so they must hold no secret. */
void do_set_variable(struct do_plan *plan, const char *name, const char *value);
const char *do_variable(const struct do_plan *plan, const char *name);

/* files.c. What lies in the home is the user's, and so are its parents there. */

/*
 * Shows a file or folder among the host's programs, but only what everybody may read of it. The
 * sandbox's changes to it go to its disk.
 */
void do_add_host_files(struct do_plan *plan, const char *path);

/* Shows a file or folder within those as empty, if it exists. */
void do_mask_host_file(struct do_plan *plan, const char *path);

enum do_file_flags {
	DO_FILE_IF_MISSING = 1 << 0, /* what the sandbox has there from an earlier run stays */
};

/* Each puts something on the disk at every start. A symlink replaces only another symlink. */
void do_add_file(struct do_plan *plan, const char *path, const char *text, mode_t mode,
		 unsigned flags);
void do_add_symlink(struct do_plan *plan, const char *path, const char *target);
void do_add_folder(struct do_plan *plan, const char *path, mode_t mode);

/* Makes line the first of a table such as /etc/passwd, in place of any with the same name. */
void do_add_account(struct do_plan *plan, const char *path, const char *line);

/* Gives the folders above path their right owners. */
void do_add_parents(struct do_plan *plan, const char *path);

/* The steps, each in the file of its name. */

extern const struct do_step do_user_step, do_root_step, do_profile_step, do_tools_step;
extern const struct do_step do_journal_step, do_protection_step, do_repository_step;

extern const struct do_step do_refusals_step, do_review_step;

/* user.c */

/* Sets plan->user, from the caller and the workspace. */
int do_choose_user(struct do_plan *plan, struct bh_err *err);
