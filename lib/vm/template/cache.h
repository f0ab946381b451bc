/*
 * The cache of templates: guests that were booted until the agent waits, and that know no tenant.
 * Each is a folder of the cache, named for its recipe, and locked while it is made or removed. The
 * cache is trusted, so only its owner may be able to write to it.
 */
#pragma once

#include <time.h>

#include "vm/template/manifest.h"

#define TEMPLATE_MANIFEST "manifest"
#define TEMPLATE_MEMORY "memory"
#define TEMPLATE_STATE "state"
#define TEMPLATE_PAGES "pages"

/*
 * Opens the template for config, read-only, and first makes it if it is missing or damaged. Callers
 * that race wait for the one that makes it. After a failure, it refuses to try again for a while.
 * -ETIME means that a guest used up the whole time for a boot.
 */
int template_obtain(const struct vm_config *config, struct template_files *out, struct bh_err *err);

/*
 * Makes the template for config unless it exists, even just after a failure, and gives the
 * template's name.
 */
int template_build(const struct vm_config *config, char name[static MANIFEST_NAME_SIZE],
		   struct bh_err *err);

/* Removes a template whose clone failed, if it still has these files, and keeps the reason. */
void template_reject(const struct vm_config *config, const struct template_files *files,
		     const char *reason);

enum template_status {
	TEMPLATE_READY,
	TEMPLATE_BUILDING,
	TEMPLATE_STALE,	  /* something that it was made from has changed */
	TEMPLATE_DAMAGED, /* it was changed, or never finished */
};

const char *template_status_name(enum template_status status);

struct template_info {
	char name[MANIFEST_NAME_SIZE];
	enum template_status status;
	enum vm_engine engine; /* auto if the manifest does not say; then the next two are 0 */
	unsigned vcpus;
	uint64_t memory_bytes;
	uint64_t stored_bytes;
	time_t created, used;
};

/* Newest first. Starts as { 0 }. */
struct template_list {
	size_t count;
	struct template_info *entries;
};

void template_list_free(struct template_list *list);

/* Lists the templates. A cache that does not exist is empty. */
int template_list(const char *cache_dir, struct template_list *out, struct bh_err *err);

/*
 * Removes what is stale or damaged, and all but the keep most lately used of the rest, and lists
 * those in removed. Guests that run from a removed template are not disturbed.
 */
int template_prune(const char *cache_dir, size_t keep, struct template_list *removed,
		   struct bh_err *err);

/* Opens the files in a template's folder, if its manifest is that recipe with their seal. */
bool template_open_sealed(int dir_fd, const struct bh_buf *recipe, struct template_files *out);
