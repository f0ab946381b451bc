/* Between envd's server and its handlers. Each request has a thread, so a handler may block. */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
#include "protocol/envd_frame.h"

struct account {
	Oci__User *ids;
	char *name, *home;
};

struct request {
	int fd; /* a handler may take it */
	const Envd__Request *asked;
	struct account account; /* for the kinds that name paths or start programs */
};

/* Sends its own replies. An error that it returns is sent as the last. */
typedef int request_handler(struct request *request, struct bh_err *err);

request_handler command_start, command_attach, command_list, command_input, command_close_input,
	command_resize, command_signal;
request_handler files_stat, files_list, files_make_folder, files_move, files_remove, files_read,
	files_write;
request_handler watch_stream, watcher_add, watcher_poll, watcher_remove;
request_handler tunnel_dial;

/* Sends a reply, or for NULL an empty one. */
int request_reply(const struct request *request, const Envd__Reply *reply, struct bh_err *err);

/* Sends the reply that ends a list. */
int request_finish(const struct request *request, struct bh_err *err);

/* Passes each Chunk that the host sends to take, up to and including the last. */
int request_receive(const struct request *request,
		    int (*take)(void *context, const Envd__Chunk *chunk, struct bh_err *err),
		    void *context, struct bh_err *err);

/* Finds the user that a request names, or else the sandbox's, "user" or root. */
int account_find(const Envd__Request *asked, struct account *out, struct bh_err *err);
void account_free(struct account *account);

/* Returns a path that is absolute and clean. "~" and relative paths start at the home. */
char *account_resolve(const struct account *account, const char *path);

/* Remembers the last names that were looked up. Starts as { 0 }. */
struct owners {
	uid_t uid;
	gid_t gid;
	char *user, *group;
};

/* Makes user and group the names of these ids, or else their numbers. */
void owners_look_up(struct owners *owners, uid_t uid, gid_t gid);
void owners_free(struct owners *owners);

/* Fails with ENOENT or EINVAL unless a path leads to a folder. */
int files_check_folder(const char *path, struct bh_err *err);

/* Describes a file, and does not follow it if it is a symlink. Returns NULL with errno. */
Envd__Entry *entry_describe(const char *path, struct owners *owners);

int64_t entry_modified_ns(const struct stat *found);

/* Replaces the metadata that an open file's entry shows. */
int entry_set_metadata(int fd, Oci__StringEntry *const *metadata, size_t count, struct bh_err *err);

/* Joins a folder's path and a name in it. Either may be empty. */
char *entry_join(const char *folder, const char *name);
