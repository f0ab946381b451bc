#include "spares.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "capacity.h"
#include "create.h"
#include "envd.h"
#include "policy/file.h"
#include "templates.h"

#define IMAGES_MAX 4
#define SERVED_PREFIX "served/" /* these images are a key's, or the server's own */
#define REVIEW_EVERY_MS 1000

/* In starts' worth of memory. Spares go before a request is refused, and do not come and go. */
#define MARGIN_TO_KEEP 1
#define MARGIN_TO_MAKE 4

struct spare {
	struct store_entry *entry;
	char *origin;
	struct spare *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct spare *spares;	 /* oldest first */
static char *wanted[IMAGES_MAX]; /* names of images, the most recently used first */
static int64_t next_review_ms;
static bool keeping;
static pthread_t keeper;

static int load_policy(struct policy *policy, struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	const char *installed;

	if (settings_load(broker.host.settings_path, broker.host.engine, &settings, err) < 0)
		return bh_err_result(err);
	installed = broker.host.policy ?: settings->policy;
	if (policy_add_denials(policy, err) < 0 ||
	    (installed && policy_add_installed(policy, installed, err) < 0))
		return bh_err_result(err);
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, broker.config->policy_origin,
		   bh_message_copy(broker.config->policy));
	return policy_read_secrets(policy, err);
}

/*
 * Returns a digest of what a start reads and the operator can change: the image, the policies and
 * their secrets. Returns NULL if there can be no spare, as when a policy counts a sandbox's time.
 */
static char *origin_of(const struct store_entry *image)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	bh_auto(bh_buf_free) struct bh_buf facts = { 0 };
	struct bh_err ignored; /* a request will meet it too */

	if (load_policy(policy, &ignored) < 0 || policy_limits(policy).timeout_s)
		return NULL;
	policy_pack(policy, &facts);
	bh_message_pack(image->record, &facts);
	bh_buf_printf(&facts, "%s", image->name);
	return keys_digest(facts.data, facts.size);
}

static bool may_have_spares(const struct store_entry *image)
{
	return templates_rehearsal(image->name) ||
	       (!image->record->memory && !bh_skip_prefix(image->name, SERVED_PREFIX));
}

void spares_want(const struct store_entry *image)
{
	size_t place = 0;
	bh_guard(&lock);

	if (!may_have_spares(image))
		return;
	while (place < IMAGES_MAX - 1 && wanted[place] && !bh_streq(wanted[place], image->name))
		place++;
	free(wanted[place]);
	memmove(wanted + 1, wanted, place * sizeof(char *));
	wanted[0] = bh_strdup(image->name);
}

static void forget(const char *name)
{
	bh_guard(&lock);

	for (size_t i = 0; i < IMAGES_MAX; i++)
		if (bh_streq(wanted[i], name))
			free(bh_take(&wanted[i]));
}

/* origin may be NULL, for all of them. */
static uint32_t count_of(const char *origin)
{
	uint32_t count = 0;
	bh_guard(&lock);

	for (const struct spare *spare = spares; spare; spare = spare->next)
		count += !origin || bh_streq(spare->origin, origin);
	return count;
}

uint32_t spares_count(void)
{
	return count_of(NULL);
}

/* Takes the first spare for which chosen is true out of the list. */
static struct store_entry *pop(bool (*chosen)(const struct spare *spare, const void *context),
			       const void *context)
{
	bh_auto(bh_freep) struct spare *spare = NULL;
	bh_guard(&lock);

	for (spare = spares; spare && !chosen(spare, context);)
		spare = spare->next;
	if (!spare)
		return NULL;
	LL_DELETE(spares, spare);
	free(spare->origin);
	return spare->entry;
}

static bool has_origin(const struct spare *spare, const void *origin)
{
	return bh_streq(spare->origin, origin);
}

/* While half of the spares are left, the next can wait, and leave the CPU to the first commands. */
static void plan_refill(bool at_once)
{
	bh_guard(&lock);

	next_review_ms = bh_deadline_ms(at_once ? 0 : REVIEW_EVERY_MS);
	if (at_once)
		pthread_cond_signal(&changed);
}

struct store_entry *spares_take(const struct store_entry *image)
{
	bh_auto(bh_freep) char *origin = spares_count() > 0 ? origin_of(image) : NULL;
	struct store_entry *entry = origin ? pop(has_origin, origin) : NULL;

	if (entry) {
		spares_want(image);
		plan_refill(2 * count_of(origin) < broker.config->ready);
	}
	return entry;
}

/* Frees the entry too. */
static void discard(struct store_entry *entry)
{
	struct bh_err err;

	if (named_discard_locked(entry, &err) < 0)
		bh_warn("%s", err.text);
	store_entry_free(entry);
}

static int start(struct store_entry *draft, struct bh_err *err)
{
	struct named_host host = broker.host;
	int result;

	host.ends_with_caller = true;
	draft->record->has_spare = draft->record->spare = true;
	if (capacity_begin_start(err) < 0)
		return bh_err_result(err);
	result = named_commit_and_start(&host, draft, err);
	capacity_end_start();
	return result;
}

static void add(struct store_entry *entry, const char *origin)
{
	struct spare *spare = bh_new(struct spare);
	bh_guard(&lock);

	*spare = (struct spare){ entry, bh_strdup(origin) };
	LL_APPEND(spares, spare);
}

static int make(const struct store_entry *image, const char *origin, struct bh_err *err)
{
	static const Serve__Network no_rules = SERVE__NETWORK__INIT;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	bh_auto(bh_freep) char *id = keys_new_id();
	bh_auto(bh_closep) int dir_fd = -1;

	if (create_draft(id, image, &no_rules, NULL, &entry, err) < 0 || start(entry, err) < 0)
		return bh_err_result(err);
	dir_fd = store_open_run_folder(entry);
	if (envd_rehearse(dir_fd, templates_rehearsal(image->name), err) < 0) {
		discard(bh_take(&entry));
		return bh_err_result(err);
	}
	add(bh_take(&entry), origin);
	return 0;
}

/* The images that should have spares now. A place may be empty. */
struct demand {
	struct store_entry *images[IMAGES_MAX];
	char *origins[IMAGES_MAX];
};

static void demand_free(struct demand *demand)
{
	for (size_t i = 0; i < IMAGES_MAX; i++) {
		store_entry_free(demand->images[i]);
		free(demand->origins[i]);
	}
}

static struct demand find_demand(void)
{
	struct demand demand = { 0 };
	char *names[IMAGES_MAX];
	struct bh_err ignored; /* the image has been removed */

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < IMAGES_MAX; i++)
		names[i] = bh_strdup(wanted[i]);
	pthread_mutex_unlock(&lock);
	for (size_t i = 0; i < IMAGES_MAX; free(names[i++]))
		if (names[i] &&
		    store_get(broker.host.store, STORE_IMAGE, names[i], STORE_UNLOCKED,
			      &demand.images[i], &ignored) == 0 &&
		    may_have_spares(demand.images[i]))
			demand.origins[i] = origin_of(demand.images[i]);
	return demand;
}

static bool is_useless(const struct spare *spare, const void *context)
{
	const struct demand *demand = context;

	for (size_t i = 0; i < IMAGES_MAX; i++)
		if (bh_streq(spare->origin, demand->origins[i]))
			return named_state(spare->entry) != NAMED_RUNNING;
	return true;
}

static void discard_useless(const struct demand *demand)
{
	for (struct store_entry *entry; (entry = pop(is_useless, demand));)
		discard(entry);
}

/* Returns whether it has made one. An image that fails has none until a request has used it. */
static bool refill(const struct demand *demand)
{
	uint32_t fewest = broker.config->ready;
	size_t neediest = IMAGES_MAX;
	struct bh_err err;

	for (size_t i = 0; i < IMAGES_MAX; i++) {
		uint32_t count = demand->origins[i] ? count_of(demand->origins[i]) : fewest;

		neediest = count < fewest ? i : neediest;
		fewest = bh_min(fewest, count);
	}
	if (neediest == IMAGES_MAX || capacity_check_host(MARGIN_TO_MAKE, &err) < 0)
		return false;
	if (make(demand->images[neediest], demand->origins[neediest], &err) == 0)
		return true;
	if (err.code != EAGAIN) {
		bh_warn("keep a sandbox of %s ready: %s", demand->images[neediest]->name, err.text);
		forget(demand->images[neediest]->name);
	}
	return false;
}

/* Returns false when it is time to stop. */
static bool await_review(bool at_once)
{
	bh_guard(&lock);

	while (keeping && !at_once && bh_left_ms(next_review_ms) > 0)
		bh_cond_wait(&changed, &lock, next_review_ms);
	next_review_ms = bh_deadline_ms(REVIEW_EVERY_MS);
	return keeping;
}

static void *keep(void *unused)
{
	struct bh_err shortage;

	for (bool busy = true; await_review(busy);) {
		bh_auto(demand_free) struct demand demand =
			capacity_check_host(MARGIN_TO_KEEP, &shortage) == 0 ? find_demand()
									    : (struct demand){ 0 };

		discard_useless(&demand);
		busy = refill(&demand);
	}
	discard_useless(&(struct demand){ 0 });
	return NULL;
}

int spares_start(struct bh_err *err)
{
	for (size_t i = 0; templates_id(i); i++) {
		bh_auto(store_entry_freep) struct store_entry *image = NULL;
		const char *name = templates_image(templates_id(i)) ?: templates_id(i);

		if (store_get(broker.host.store, STORE_IMAGE, name, STORE_UNLOCKED, &image, err) ==
		    0)
			spares_want(image);
	}
	keeping = broker.config->ready > 0;
	return keeping ? bh_thread_start(&keeper, keep, NULL, err) : 0;
}

void spares_stop(void)
{
	if (!keeping)
		return;
	pthread_mutex_lock(&lock);
	keeping = false;
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
	pthread_join(keeper, NULL);
}
