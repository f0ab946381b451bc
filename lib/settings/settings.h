/* What the operator chose, and where our other files are. The operator is trusted. */
#pragma once

#include "base/err.h"
#include "settings/settings.pb-c.h"
#include "vm/vm.h"

#define SETTINGS_PATH "/etc/bulkhead/config.json"

struct settings {
	Settings__File *file;  /* all defaults if there is none */
	char *path;	       /* NULL if there is none */
	enum vm_engine engine; /* as asked for: it may be auto */
	const char *policy;    /* the name of the operator's, or NULL; a caller may change it */
	char *libexec_dir;
	char *vm_program;
	char *image_dir;
	char *cache_dir;
	char *template_dir;
	char *data_dir;
};

/*
 * Loads the settings. Each of path and engine may be NULL. The first that is given counts: path,
 * BULKHEAD_CONFIG, SETTINGS_PATH; and engine, BULKHEAD_ENGINE, the file.
 */
int settings_load(const char *path, const char *engine, struct settings **out, struct bh_err *err);
void settings_free(struct settings *settings);
BH_DEFINE_AUTO(struct settings *, settings_free)

/* Replaces the operator's policy, as --policy does. */
void settings_set_policy(struct settings *settings, const char *name);

/* Chooses the engine that a sandbox would use here. An explicit one never falls back. */
int settings_choose_engine(const struct settings *settings, enum vm_engine *out,
			   struct bh_err *err);

/* Returns all of a VM's configuration but its size and adopt. Its strings are the settings'. */
struct vm_config settings_vm_config(const struct settings *settings, enum vm_engine engine);

/* Checks that the VM's program and the guest image are in place. */
int settings_check_files(const struct settings *settings, struct bh_err *err);
