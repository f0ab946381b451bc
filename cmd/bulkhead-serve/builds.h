/* The records and logs of template builds, in a folder for each. Thread-safe. */
#pragma once

#include "broker.h"

/* Spells 32 hexadecimal digits as a UUID. The caller frees it. */
char *builds_spell_id(const char *digits);

/* Returns the path of a file in a build's folder. The caller frees it. */
char *builds_path(const char *owner, const Serve__Build *build, const char *file);

/* Gives the record of the build that a request names, if that is running. */
int builds_find_running(const struct request *request, Serve__Build **out, struct bh_err *err);

/* Refuses a template that has no build which waits or runs. */
int builds_check_open(const char *owner, const char *name, struct bh_err *err);

/* Notes the sandbox of a build that runs, so that it is removed if the build is cut off. */
int builds_note_sandbox(const struct request *request, const char *id, struct bh_err *err);

/* Gives an image the tags of a build that runs, and so makes that ready. */
int builds_succeed(const struct request *request, const struct store_entry *image,
		   struct bh_err *err);

/* Ends a build that runs with an error. */
int builds_fail(const struct request *request, const Serve__Reason *reason, struct bh_err *err);

/* Removes a build's sandbox, and all else that only its work needs. */
void builds_clean_up(const char *owner, const Serve__Build *build);

/* Ends the builds of a template that wait or run, and returns how many there were. */
int builds_cancel(const char *owner, const char *name);

/* Ends every build that runs, since the front that ran its steps has gone. */
void builds_abandon(void);

/* Writes to the audit log what was done about a template. With failure, it was refused. */
void builds_audit(const struct request *request, const char *action, const char *path,
		  const struct bh_err *failure);
