#include "git/history.h"

#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"

#define TIMEOUT_MS 30000
#define RECENT_MAX 2000 /* how many commits we go back from the tips */
#define TRACE_MAX 20000 /* and how many we follow one version through */
#define MADE_MAX 100000

/* A set of commits, which iterates in the order of addition and so serves as a queue. */
struct commit {
	struct git_id id;
	UT_hash_handle hh;
};

struct git_history {
	const Git__Ledger *ledger;
	struct git_objects *objects;
	struct commit *recent, *clean, *made, *opaque;
	struct commit *former; /* from HEAD's reflog, which vouches for nothing */
	int64_t deadline_ms;
};

static bool set_has(struct commit *set, const char *id)
{
	struct commit *commit;

	HASH_FIND_STR(set, id, commit);
	return commit;
}

static void set_add(struct commit **set, const char *id)
{
	struct git_id parsed;
	struct commit *commit;

	if (!git_parse_id(id, &parsed) || set_has(*set, parsed.text))
		return;
	commit = bh_new(struct commit);
	commit->id = parsed;
	HASH_ADD_STR(*set, id.text, commit);
}

static void set_free(struct commit **set)
{
	struct commit *commit = *set, *next;

	HASH_CLEAR(hh, *set);
	for (; commit; commit = next) {
		next = commit->hh.next;
		free(commit);
	}
}

static struct commit *set_of(char *const *ids, size_t count)
{
	struct commit *set = NULL;

	for (size_t i = 0; i < count; i++)
		set_add(&set, ids[i]);
	return set;
}

/* Returns some commits with their nearest ancestors. */
static struct commit *with_ancestors(struct git_objects *objects, char *const *ids, size_t count)
{
	struct commit *set = set_of(ids, count);
	struct git_commit commit;

	for (struct commit *next = set; next && HASH_COUNT(set) < count + RECENT_MAX;
	     next = next->hh.next)
		if (git_read_commit(objects, &next->id, &commit))
			for (size_t i = 0; i < commit.parent_count; i++)
				set_add(&set, commit.parents[i].text);
	return set;
}

static void clear_ids(char **ids, size_t *count)
{
	while (*count > 0)
		free(ids[--*count]);
}

static void store_ids(struct commit *set, char ***ids, size_t *count)
{
	clear_ids(*ids, count);
	for (; set; set = set->hh.next)
		bh_strings_add(ids, count, set->id.text);
}

/* Blames a sandbox for the commits in fresh, and for their ancestors that we have not seen. */
static void blame(Git__Ledger *ledger, struct git_objects *objects, struct commit **fresh)
{
	bh_auto(set_free) struct commit *old =
		with_ancestors(objects, ledger->tips, ledger->n_tips);
	struct git_commit commit;
	size_t count = 0;

	for (struct commit *next = *fresh; next; next = next->hh.next) {
		if (set_has(old, next->id.text))
			continue;
		if (++count > RECENT_MAX || !git_read_commit(objects, &next->id, &commit)) {
			bh_strings_add(&ledger->opaque, &ledger->n_opaque, next->id.text);
			continue;
		}
		bh_strings_add(&ledger->made, &ledger->n_made, next->id.text);
		for (size_t i = 0; i < commit.parent_count; i++)
			set_add(fresh, commit.parents[i].text);
	}
	if (ledger->n_made + ledger->n_opaque > MADE_MAX) {
		ledger->has_overflowed = ledger->overflowed = true;
		clear_ids(ledger->made, &ledger->n_made);
		clear_ids(ledger->opaque, &ledger->n_opaque);
	}
}

static bool blame_new_tips(Git__Ledger *ledger, const struct git_folders *folders,
			   struct commit *tips)
{
	bh_auto(set_free) struct commit *known = set_of(ledger->tips, ledger->n_tips);
	bh_auto(set_free) struct commit *fresh = NULL;
	bh_auto(git_objects_closep) struct git_objects *objects = NULL;
	struct bh_err err;

	for (; tips; tips = tips->hh.next)
		if (!set_has(known, tips->id.text))
			set_add(&fresh, tips->id.text);
	if (!fresh)
		return true;
	if (git_objects_open(folders, TIMEOUT_MS, &objects, &err) < 0)
		return false;
	blame(ledger, objects, &fresh);
	return true;
}

static const char *const all_tips[] = { "rev-list", "--no-walk", "--all", NULL };
static const char *const former_heads[] = { "rev-list", "--walk-reflogs", "-n200", "HEAD", NULL };

static bool list_commits(const struct git_folders *folders, const char *const *command,
			 struct commit **out)
{
	bh_auto(bh_buf_free) struct bh_buf ids = { 0 };
	struct bh_err err;

	if (git_list_ids(folders, command, &ids, &err) < 0)
		return false;
	for (size_t at = 0; at < ids.size; at += sizeof(struct git_id))
		set_add(out, (const char *)ids.data + at);
	return true;
}

static bool is_spotless(const Git__Ledger *ledger)
{
	return ledger->n_made + ledger->n_opaque == 0 && !ledger->overflowed;
}

void git_ledger_update(Git__Ledger *ledger, const char *common_dir, bool suspect)
{
	const struct git_folders folders = { common_dir, common_dir };
	bh_auto(set_free) struct commit *tips = NULL;

	ledger->has_overdue = true;
	ledger->overdue |= suspect;
	if (!list_commits(&folders, all_tips, &tips) ||
	    (ledger->overdue && !blame_new_tips(ledger, &folders, tips)))
		return;
	ledger->overdue = false;
	store_ids(tips, &ledger->tips, &ledger->n_tips);
	if (is_spotless(ledger))
		store_ids(tips, &ledger->clean, &ledger->n_clean);
}

/* Of a file's permissions, git keeps only whether its owner may run it. */
static mode_t mode_in_git(mode_t mode)
{
	if (!S_ISREG(mode))
		return mode & S_IFMT;
	return S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

static struct git_id digest_of(const struct git_version *version)
{
	struct git_id content = git_hash(NULL, "blob", version->data, version->size);
	bh_auto(bh_freep) char *text =
		bh_format("%o %s %s", mode_in_git(version->mode), content.text, version->path);

	return git_hash(NULL, "version", text, strlen(text));
}

static bool is_approved(const Git__Ledger *ledger, const struct git_version *version)
{
	struct git_id digest = digest_of(version);

	for (size_t i = 0; i < ledger->n_approved; i++)
		if (bh_streq(ledger->approved[i], digest.text))
			return true;
	return false;
}

void git_ledger_approve(Git__Ledger *ledger, const struct git_version *version)
{
	struct git_id digest = digest_of(version);

	if (!is_approved(ledger, version))
		bh_strings_add(&ledger->approved, &ledger->n_approved, digest.text);
}

struct git_history *git_history_open(const struct git_folders *folders, const Git__Ledger *ledger)
{
	bh_auto(git_history_closep) struct git_history *history = bh_new(struct git_history);
	struct bh_err err;

	if (git_objects_open(folders, TIMEOUT_MS, &history->objects, &err) < 0)
		return NULL;
	history->ledger = ledger;
	history->deadline_ms = bh_deadline_ms(TIMEOUT_MS);
	history->recent = with_ancestors(history->objects, ledger->tips, ledger->n_tips);
	history->clean = with_ancestors(history->objects, ledger->clean, ledger->n_clean);
	history->made = set_of(ledger->made, ledger->n_made);
	history->opaque = set_of(ledger->opaque, ledger->n_opaque);
	list_commits(folders, former_heads, &history->former);
	return bh_take(&history);
}

void git_history_close(struct git_history *history)
{
	if (!history)
		return;
	git_objects_close(history->objects);
	set_free(&history->recent);
	set_free(&history->clean);
	set_free(&history->made);
	set_free(&history->opaque);
	set_free(&history->former);
	free(history);
}

/* Returns 1 if a commit has this entry at a path, 0 if it has another, or -1 if it is unreadable.
 */
static int compare_entry(struct git_history *history, const struct git_id *id, const char *path,
			 const struct git_entry *wanted)
{
	struct git_commit commit;
	struct git_entry entry;

	if (!git_read_commit(history->objects, id, &commit) ||
	    !git_find_entry(history->objects, &commit.tree, path, &entry))
		return -1;
	return mode_in_git(entry.mode) == wanted->mode && bh_streq(entry.id.text, wanted->id.text);
}

/* Queues the parents from which a commit may have its entry. True if it surely has it from none. */
static bool introduces(struct git_history *history, const struct git_id *id, const char *path,
		       const struct git_entry *entry, struct commit **queue)
{
	struct git_commit commit;
	bool first = true;

	if (!git_read_commit(history->objects, id, &commit))
		return false;
	for (size_t i = 0; i < commit.parent_count; i++) {
		int same = compare_entry(history, &commit.parents[i], path, entry);

		if (same > 0)
			set_add(queue, commit.parents[i].text);
		first &= same == 0;
	}
	return first;
}

/* Follows an entry back from the queue's commits, which have it, to one that no sandbox made. */
static bool comes_from_user(struct git_history *history, const char *path,
			    const struct git_entry *entry, struct commit **queue)
{
	size_t count = 0;

	for (struct commit *next = *queue; next; next = next->hh.next)
		if (set_has(history->clean, next->id.text))
			return true;
	for (struct commit *next = *queue; next && count++ < TRACE_MAX; next = next->hh.next) {
		if (set_has(history->clean, next->id.text))
			return true;
		if (!set_has(history->opaque, next->id.text) &&
		    introduces(history, &next->id, path, entry, queue) &&
		    !set_has(history->made, next->id.text) && !history->ledger->overflowed)
			return true;
	}
	return false;
}

/* Gives the entry that a version would have. False if no commit can have it. */
static bool find_blob(struct git_history *history, const struct git_version *version,
		      struct git_entry *entry)
{
	if (!history->recent || bh_now_ms() > history->deadline_ms)
		return false;
	entry->mode = mode_in_git(version->mode);
	entry->id = git_hash(&history->recent->id, "blob", version->data, version->size);
	return git_resolve(history->objects, entry->id.text, &(struct git_id){ 0 });
}

/* Returns the recent commits that have a version, up to the first that is clean. */
static struct commit *find_version(struct git_history *history, const struct git_version *version,
				   struct git_entry *entry)
{
	struct commit *found = NULL;

	if (!find_blob(history, version, entry))
		return NULL;
	for (struct commit *next = history->recent; next; next = next->hh.next) {
		if (compare_entry(history, &next->id, version->path, entry) <= 0)
			continue;
		set_add(&found, next->id.text);
		if (set_has(history->clean, next->id.text))
			break;
	}
	return found;
}

bool git_history_has(struct git_history *history, const struct git_version *version)
{
	struct commit *const sets[] = { history->former, history->recent };
	struct git_entry entry;

	if (!find_blob(history, version, &entry))
		return false;
	for (size_t i = 0; i < bh_countof(sets); i++)
		for (struct commit *next = sets[i]; next; next = next->hh.next)
			if (compare_entry(history, &next->id, version->path, &entry) > 0)
				return true;
	return false;
}

bool git_history_vouches(struct git_history *history, const struct git_version *version)
{
	struct git_entry entry;
	bh_auto(set_free) struct commit *found = find_version(history, version, &entry);

	return found && (is_approved(history->ledger, version) ||
			 comes_from_user(history, version->path, &entry, &found));
}

bool git_history_lacks(struct git_history *history, const char *path)
{
	bh_auto(set_free) struct commit *queue = NULL;
	const struct git_entry none = { 0 };
	struct git_id head;

	/* A HEAD that the ledger has not seen could be anyone's. */
	if (!git_resolve(history->objects, "HEAD", &head) || !set_has(history->recent, head.text) ||
	    compare_entry(history, &head, path, &none) <= 0)
		return false;
	set_add(&queue, head.text);
	return comes_from_user(history, path, &none, &queue);
}
