#include "review/changes.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "protocol/held.h"

#define DEPTH_MAX 256

/* The reading of one store, with the folders in it. */
struct scan {
	const struct review_paths *stores;
	struct review_changes *out;
	int64_t since_ns;
	bool at_rest;
	unsigned depth;
};

/* An entry of a store. */
struct entry {
	char *source, *path;
	char *rival; /* what would outrank it, in a new folder or beside it */
	const char *suffix;
};

static int64_t ns_of(struct timespec time)
{
	return time.tv_sec * BH_NS_PER_S + time.tv_nsec;
}

static struct review_change *add_change(struct scan *scan, const char *path, const char *source,
					const char *entry)
{
	struct review_changes *out = scan->out;

	out->items = bh_realloc(out->items, bh_round_up(out->count + 1, 256), sizeof(*out->items));
	out->items[out->count] = (struct review_change){
		.path = bh_strdup(path),
		.source = bh_strdup(source),
		.entry = bh_strdup(entry),
		.old = review_stat(path),
		.new = review_stat(source),
		.since_ns = scan->since_ns,
	};
	return &out->items[out->count++];
}

/* Lists a folder in a store. The sandbox chose its permissions, and may have shut us out. */
static bool list(struct scan *scan, const char *folder, struct review_paths *names)
{
	mode_t mode = review_stat(folder).st_mode;

	if (scan->at_rest && S_ISDIR(mode) && (mode & S_IRWXU) != S_IRWXU)
		review_open_up(folder, mode);
	return scan->depth < DEPTH_MAX && review_list_folder(folder, names) == 0;
}

static void scan_store(struct scan *scan, const char *store, const char *folder,
		       const char *shadow);

static void scan_version(struct scan *scan, const char *source, const char *path, const char *entry)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };
	mode_t old = review_stat(path).st_mode;

	if (!S_ISDIR(review_stat(source).st_mode) || !list(scan, source, &names)) {
		if (!review_same(source, path))
			add_change(scan, path, source, entry);
		return;
	}
	if (!S_ISDIR(old) && (old || names.count == 0))
		add_change(scan, path, source, entry);
	scan->depth++;
	for (size_t i = 0; i < names.count; i++) {
		bh_auto(bh_freep) char *inner_source = review_join(source, names.items[i]);
		bh_auto(bh_freep) char *inner_path = review_join(path, names.items[i]);

		if (bh_streq(names.items[i], HELD_STORE))
			scan_store(scan, inner_source, path, NULL);
		else if (!bh_skip_prefix(names.items[i], HELD_PREFIX))
			scan_version(scan, inner_source, inner_path, entry);
	}
	scan->depth--;
}

static bool has_changes_beneath(const struct scan *scan, const struct entry *entry)
{
	bh_auto(bh_freep) char *beneath =
		bh_format("%.*s" HELD_BENEATH, (int)(strlen(entry->source) - strlen(HELD_GONE)),
			  entry->source);

	for (size_t i = 0; i < scan->stores->count; i++)
		if (bh_path_within(scan->stores->items[i], entry->path) &&
		    review_stat(scan->stores->items[i]).st_mode)
			return true;
	return review_stat(beneath).st_mode;
}

/* Returns whether the record is still needed. A folder goes when the last change in it is settled.
 */
static bool scan_removal(struct scan *scan, const struct entry *entry)
{
	mode_t old = review_stat(entry->path).st_mode;

	if (!old || review_stat(entry->rival).st_mode)
		return false;
	if (!S_ISDIR(old)) {
		add_change(scan, entry->path, entry->source, entry->source)->new =
			(struct stat){ 0 };
		return true;
	}
	return !scan->at_rest ||
	       (review_remove(entry->path) < 0 && has_changes_beneath(scan, entry));
}

/* Returns whether the entry is still needed. */
static bool scan_entry(struct scan *scan, const struct entry *entry)
{
	size_t first = scan->out->count;

	if (bh_streq(entry->suffix, HELD_GONE))
		return scan_removal(scan, entry);
	if (bh_streq(entry->suffix, HELD_BENEATH)) {
		scan_store(scan, entry->source, entry->path, entry->rival);
		return true;
	}
	if (!bh_streq(entry->suffix, HELD_NEW) && !bh_streq(entry->suffix, HELD_OWN))
		return !bh_streq(entry->suffix, HELD_PARTIAL);
	scan_version(scan, entry->source, entry->path, entry->source);
	for (size_t i = first; i < scan->out->count; i++)
		scan->out->items[i].own |= bh_streq(entry->suffix, HELD_OWN);
	return scan->out->count > first;
}

static void entry_free(struct entry *entry)
{
	free(entry->source);
	free(entry->path);
	free(entry->rival);
}

/* A store may also have come in an archive, so its names can be anything. */
static void scan_name(struct scan *scan, const char *store, const char *name, const char *folder,
		      const char *shadow)
{
	const char *suffix = strrchr(name, '.') ?: name;
	bh_auto(bh_freep) char *plain = bh_format("%.*s", (int)(suffix - name), name);
	bh_auto(entry_free) struct entry entry = {
		review_join(store, name),
		review_join(folder, plain),
		shadow && S_ISDIR(review_stat(shadow).st_mode)
			? review_join(shadow, plain)
			: bh_format("%s/%s" HELD_NEW, store, plain),
		suffix,
	};

	if (!*plain || bh_streq(plain, ".") || bh_streq(plain, "..") ||
	    (bh_skip_prefix(plain, HELD_PREFIX) && !bh_streq(suffix, HELD_PARTIAL)))
		return;
	if (!scan_entry(scan, &entry) && scan->at_rest)
		review_remove_entry(entry.source);
}

static void remove_if_empty(const char *store)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	if (review_list_folder(store, &names) == 0 &&
	    (names.count == 0 || (names.count == 1 && bh_streq(names.items[0], HELD_IGNORE_FILE))))
		review_remove_entry(store);
}

/* The order of the suffixes makes a folder's contents come before its removal. */
static void scan_store(struct scan *scan, const char *store, const char *folder, const char *shadow)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	if (!list(scan, store, &names))
		return;
	scan->depth++;
	for (size_t i = 0; i < names.count; i++)
		scan_name(scan, store, names.items[i], folder, shadow);
	scan->depth--;
	if (scan->at_rest)
		remove_if_empty(store);
}

static int scan_top(const struct review_paths *stores, const char *store,
		    struct review_changes *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = review_parent(store);
	bh_auto(bh_freep) char *oldest = review_join(store, HELD_IGNORE_FILE);
	bh_auto(bh_freep) char *quoted = diff_quote(store);
	struct scan scan = { stores, out, ns_of(review_stat(oldest).st_mtim) };

	if (!review_stat(store).st_mode)
		return 0;
	if (!bh_streq(review_name(store), HELD_STORE))
		return bh_refuse(err, EPROTONOSUPPORT,
				 "%s has changes that another release of bulkhead held: review "
				 "them with that release, or remove the folder",
				 quoted);
	if (faccessat(AT_FDCWD, store, R_OK | X_OK, AT_EACCESS) < 0)
		return bh_fail(err, errno, "read the changes in %s", quoted);
	scan.at_rest = !review_is_busy(folder);
	scan_store(&scan, store, folder, NULL);
	return 0;
}

static int compare_changes(const void *a, const void *b)
{
	return strcmp(((const struct review_change *)a)->path,
		      ((const struct review_change *)b)->path);
}

static int longest_first(const void *a, const void *b)
{
	return (int)strlen(*(char *const *)b) - (int)strlen(*(char *const *)a);
}

int review_list_changes(const struct review_paths *stores, struct review_changes *out,
			struct bh_err *err)
{
	bh_auto(bh_freep) char **order = bh_alloc(stores->count + 1, sizeof(char *));

	review_changes_free(out);
	for (size_t i = 0; i < stores->count; i++)
		order[i] = stores->items[i];
	qsort(order, stores->count, sizeof(char *), longest_first);
	for (size_t i = 0; i < stores->count; i++)
		if (scan_top(stores, order[i], out, err) < 0)
			return bh_err_result(err);
	if (out->count > 0)
		qsort(out->items, out->count, sizeof(*out->items), compare_changes);
	return 0;
}

void review_changes_free(struct review_changes *changes)
{
	for (size_t i = 0; i < changes->count; i++) {
		free(changes->items[i].path);
		free(changes->items[i].source);
		free(changes->items[i].entry);
	}
	free(changes->items);
	*changes = (struct review_changes){ 0 };
}

/* A folder's time changes with its entries, which have changes of their own. */
bool review_conflicts(const struct review_change *change)
{
	return change->old.st_mode && !S_ISDIR(change->old.st_mode) &&
	       ns_of(change->old.st_ctim) > change->since_ns;
}

static int read_side(const char *path, const struct stat *info, struct bh_buf *content,
		     struct diff_side *out, struct bh_err *err)
{
	*out = (struct diff_side){ info->st_mode };
	if (S_ISREG(info->st_mode) && (size_t)info->st_size > REVIEW_FILE_SIZE_MAX) {
		out->size = info->st_size;
		return 0;
	}
	if (info->st_mode && review_read(path, content, err) < 0)
		return bh_err_result(err);
	*out = (struct diff_side){ info->st_mode, content->data, content->size };
	return 0;
}

int review_format_change(const struct review_change *change, const char *name, unsigned flags,
			 struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf old_content = { 0 };
	bh_auto(bh_buf_free) struct bh_buf new_content = { 0 };
	struct diff_side old = { 0 }, new;

	/* A hidden file's secrets stay off the screen. */
	if ((!change->own && read_side(change->path, &change->old, &old_content, &old, err) < 0) ||
	    read_side(change->source, &change->new, &new_content, &new, err) < 0)
		return bh_err_result(err);
	return diff_format(name, &old, &new, flags | DIFF_BINARY_AS_TEXT, out, err);
}
