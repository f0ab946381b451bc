/* New sandboxes: from a template, and as forks. */
#include "create.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "capacity.h"
#include "life.h"
#include "named/snapshot.h"
#include "oci/edit.h"
#include "rules.h"
#include "snapshots.h"
#include "spares.h"

#define METADATA_SIZE_MAX (16 * BH_KIB)
#define VARIABLES_SIZE_MAX (256 * BH_KIB)
#define VARIABLES_MAX 2048
#define FORKS_MAX 100

static int check_size(const char *key, Oci__StringEntry *const *pairs, size_t count, size_t most,
		      struct bh_err *err)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += oci__string_entry__get_packed_size(pairs[i]);
	if (size > most)
		return bh_refuse(err, EINVAL, "%s may hold at most %d KiB", key,
				 (int)(most / BH_KIB));
	return 0;
}

static int check_variables(const Serve__Body *body, struct bh_err *err)
{
	if (body->n_env_vars > VARIABLES_MAX)
		return bh_refuse(err, EINVAL, "envVars may hold at most %d names", VARIABLES_MAX);
	for (size_t i = 0; i < body->n_env_vars; i++) {
		const char *name = body->env_vars[i]->key ?: "";

		if (!*name || strchr(name, '='))
			return bh_refuse(err, EINVAL, "envVars: \"%.64s\" is not a name", name);
	}
	return check_size("envVars", body->env_vars, body->n_env_vars, VARIABLES_SIZE_MAX, err);
}

static int check_body(const Serve__Body *body, struct bh_err *err)
{
	const char *unbuilt = body->n_volume_mounts > 0 ? "volumeMounts"
			      : body->mcp		? "mcp"
			      : body->iam		? "iam"
							: NULL;

	if (unbuilt)
		return bh_refuse(err, EINVAL, "bulkhead does not support %s: leave it out",
				 unbuilt);
	if (!body->template_id)
		return bh_refuse(err, EINVAL, "templateID is missing");
	if (body->network && rules_check(body->network, err) < 0)
		return bh_err_result(err);
	return check_variables(body, err)
		       ?: check_size("metadata", body->metadata, body->n_metadata,
				     METADATA_SIZE_MAX, err);
}

static void note_request(Serve__Tenancy *tenancy, const struct request *request)
{
	const char *key = request->call->idempotency_key;
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };

	if (!key)
		return;
	bh_message_pack(request->body, &packed);
	tenancy->idempotency_digest = keys_digest(key, strlen(key));
	tenancy->request_digest = keys_digest(packed.data, packed.size);
}

static Serve__Tenancy *new_tenancy(const struct request *request, uint32_t timeout_s)
{
	Serve__Tenancy *tenancy = bh_message_new(&serve__tenancy__descriptor);
	const Serve__Body *body = request->body;

	tenancy->owner = bh_strdup(request->owner);
	tenancy->template_id = bh_strdup(body->template_id);
	tenancy->envd_token = keys_new_token();
	tenancy->traffic_token = keys_new_token();
	tenancy->metadata =
		bh_message_copy_list(body->metadata, body->n_metadata, &tenancy->n_metadata);
	tenancy->network =
		bh_message_copy(body->network) ?: bh_message_new(&serve__network__descriptor);
	if (body->has_allow_internet_access) {
		tenancy->network->has_allow_internet_access = true;
		tenancy->network->allow_internet_access = body->allow_internet_access;
	}
	tenancy->timeout_s = timeout_s;
	tenancy->auto_pause = body->auto_pause;
	tenancy->auto_pause_memory = !body->has_auto_pause_memory || body->auto_pause_memory;
	tenancy->auto_resume = body->auto_resume && body->auto_resume->enabled;
	tenancy->has_transient = tenancy->transient = broker.config->for_mcp;
	note_request(tenancy, request);
	return tenancy;
}

/* Makes a running sandbox the tenant's. Its timeout counts from now. */
static int hand_over(const struct served *served, struct store_entry *entry, struct bh_err *err)
{
	life_begin(entry->record->tenancy, served->tenancy->timeout_s);
	return store_save(entry, err) ?: life_tell_supervisor(entry, err);
}

static int start_guest(struct store_entry *draft, struct bh_err *err)
{
	int result;

	if (capacity_begin_start(err) < 0)
		return bh_err_result(err);
	result = named_check_texts(draft->record, err)
			 ?: named_commit_and_start(&broker.host, draft, err);
	capacity_end_start();
	return result < 0 ? broker_fault(err) : 0;
}

/* A failure leaves nothing. */
int create_start(struct served *served, struct store_entry *draft, struct bh_err *err)
{
	struct bh_err second;

	draft->record->tenancy = bh_message_copy(served->tenancy);
	life_begin(draft->record->tenancy, served->tenancy->timeout_s);
	if (start_guest(draft, err) < 0)
		return bh_err_result(err);
	if (hand_over(served, draft, err) == 0) {
		served_settle(served, draft);
		return 0;
	}
	if (named_discard_locked(draft, &second) < 0)
		bh_warn("%s", second.text);
	return broker_fault(err);
}

static Store__Defaults *variables_of(const Serve__Body *body)
{
	Store__Defaults *defaults = bh_message_new(&store__defaults__descriptor);

	for (size_t i = 0; i < body->n_env_vars; i++) {
		bh_auto(bh_freep) char *entry =
			bh_format("%s=%s", body->env_vars[i]->key, body->env_vars[i]->value ?: "");

		bh_strings_add(&defaults->env, &defaults->n_env, entry);
	}
	return defaults;
}

/* Gives a spare all that the request would have given a new sandbox. */
static int furnish(const struct served *served, struct store_entry *spare, const Serve__Body *body,
		   struct bh_err *err)
{
	bh_auto(bh_message_freep) Store__Defaults *variables = variables_of(body);
	Store__Record *record = spare->record;
	bh_auto(bh_message_freep) Policy__File *old = record->sandbox->policy;

	record->has_spare = record->spare = false;
	record->created_ns = bh_clock_ns(CLOCK_REALTIME);
	record->tenancy = bh_message_copy(served->tenancy);
	record->sandbox->policy = rules_policy(broker.config->policy, served->tenancy->network);
	for (size_t i = 0; i < variables->n_env; i++)
		oci_put_variable(&record->defaults->env, &record->defaults->n_env,
				 variables->env[i]);
	if (named_check_texts(record, err) < 0 ||
	    (!bh_message_equal(old, record->sandbox->policy) && named_apply_egress(spare, err) < 0))
		return bh_err_result(err);
	return hand_over(served, spare, err);
}

/* Returns whether there was one, and it has worked. */
static bool use_spare(struct served *served, const struct store_entry *image,
		      const Serve__Body *body)
{
	bh_auto(store_entry_freep) struct store_entry *spare = spares_take(image);
	struct bh_err err;

	if (!spare)
		return false;
	if (furnish(served, spare, body, &err) == 0) {
		table_rename(served, spare->name);
		served_settle(served, spare);
		return true;
	}
	bh_info("take a sandbox that was kept ready: %s", err.text);
	if (named_discard_locked(spare, &err) < 0)
		bh_warn("%s", err.text);
	return false;
}

/* A snapshot's disk keeps its size. */
int create_draft(const char *id, const struct store_entry *image, const Serve__Network *network,
		 const Store__Defaults *overrides, struct store_entry **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__File *policy =
		rules_policy(broker.config->policy, network);
	Store__Sandbox sandbox = STORE__SANDBOX__INIT;
	const struct named_config config = { id, image->name,
					     image->record->sandbox ? 0 : broker.config->disk_bytes,
					     &sandbox, overrides };

	snapshots_limit(image, policy->limits);
	sandbox.policy = policy;
	sandbox.policy_origin = broker.config->policy_origin;
	return named_draft(&broker.host, &config, out, err);
}

static int make(struct served *served, const struct store_entry *image, const Serve__Body *body,
		struct bh_err *err)
{
	bh_auto(bh_message_freep) Store__Defaults *overrides = NULL;
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	if (use_spare(served, image, body))
		return 0;
	overrides = variables_of(body);
	if (create_draft(served->id, image, served->tenancy->network, overrides, &draft, err) < 0)
		return broker_fault(err);
	if (create_start(served, draft, err) < 0)
		return bh_err_result(err);
	spares_want(image);
	return 0;
}

int create_sandbox(struct request *request, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	bh_auto(served_endp) struct served *served = NULL;
	const Serve__Body *body = request->body;
	uint32_t timeout_s = 0;
	int repeated;

	if (check_body(body, err) < 0 || life_timeout(body, &timeout_s, err) < 0 ||
	    snapshots_resolve(request->owner, body->template_id, &image, err) < 0 ||
	    (body->auto_pause && table_check_saved(request->owner, err) < 0))
		return bh_err_result(err);
	repeated = table_reserve(new_tenancy(request, timeout_s), &served, err);
	if (repeated < 0)
		return repeated;
	if (repeated) {
		pthread_mutex_lock(&served->operation);
	} else if (make(served, image, body, err) < 0) {
		table_remove(served);
		return bh_err_result(err);
	}
	request->created = bh_strdup(served->id);
	request->reply = served_describe(served);
	return request->reply ? 0
			      : bh_refuse(err, EAGAIN, "the first attempt has failed: try again");
}

/* Each is in an operation. Those that have not been made by the end leave the table. */
struct children {
	struct served *served[FORKS_MAX];
	struct store_entry *drafts[FORKS_MAX];
	size_t count;
};

static void children_end(struct children *children)
{
	for (size_t i = 0; i < children->count; i++) {
		store_entry_free(children->drafts[i]);
		if (!children->served[i]->made)
			table_remove(children->served[i]);
		served_end(children->served[i]);
	}
}

static int add_child(struct children *children, const struct served *parent, uint32_t timeout_s,
		     struct bh_err *err)
{
	Serve__Tenancy *tenancy = bh_message_copy(parent->tenancy);
	size_t index = children->count;

	free(bh_take(&tenancy->idempotency_digest));
	free(bh_take(&tenancy->request_digest));
	free(tenancy->envd_token);
	free(tenancy->traffic_token);
	tenancy->envd_token = keys_new_token();
	tenancy->traffic_token = keys_new_token();
	tenancy->timeout_s = timeout_s;
	if (table_reserve(tenancy, &children->served[index], err) < 0)
		return bh_err_result(err);
	children->count++;
	return 0;
}

/* With room for only some of them, this succeeds, and err says why the rest are missing. */
static int draft_children(const struct request *request, uint32_t count, struct children *children,
			  struct bh_err *err)
{
	bh_auto(served_endp) struct served *parent = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	uint32_t timeout_s = 0;

	if (life_timeout(request->body, &timeout_s, err) < 0 ||
	    table_begin(request->owner, request->call->id, &parent, err) < 0 ||
	    served_open(parent, STORE_UNLOCKED, &entry, err) < 0 ||
	    capacity_check_host_save(parent->memory_mib, err) < 0 ||
	    (parent->tenancy->auto_pause && table_check_saved(request->owner, err) < 0))
		return bh_err_result(err);
	while (children->count < count && add_child(children, parent, timeout_s, err) == 0)
		continue;
	if (children->count == 0)
		return bh_err_result(err);
	for (size_t i = 0; i < children->count; i++)
		if (store_draft(broker.host.store, STORE_SANDBOX, children->served[i]->id,
				&children->drafts[i], err) < 0)
			return broker_fault(err);
	if (named_fill_forks(&broker.host, parent->id, children->drafts, children->count, false,
			     err) < 0)
		return broker_fault(err);
	return 0;
}

static void add_failure(Serve__Page *reply, const struct bh_err *err)
{
	Serve__Failure *failure = bh_message_new(&serve__failure__descriptor);

	failure->code = err->code;
	failure->text = bh_strdup(err->text);
	reply->failures[reply->n_failures++] = failure;
}

static void start_child(const struct request *request, struct served *child,
			struct store_entry *draft)
{
	Serve__Page *reply = request->reply;
	struct bh_err err;

	if (create_start(child, draft, &err) < 0)
		return add_failure(reply, &err);
	reply->sandboxes[reply->n_sandboxes++] = served_describe(child);
	broker_audit((struct audit_event){ AUDIT_REQUEST, .sandbox = child->id,
					   .owner = request->owner, .action = "create",
					   .address = request->call->peer },
		     NULL);
}

int create_forks(struct request *request, struct bh_err *err)
{
	uint32_t count = request->body->has_count ? request->body->count : 1;
	bh_auto(children_end) struct children children = { 0 };
	Serve__Page *reply;

	if (count < 1 || count > FORKS_MAX)
		return bh_refuse(err, EINVAL, "count must be from 1 to %d", FORKS_MAX);
	if (draft_children(request, count, &children, err) < 0)
		return bh_err_result(err);
	request->reply = reply = bh_message_new(&serve__page__descriptor);
	reply->sandboxes = bh_alloc(count, sizeof(void *));
	reply->failures = bh_alloc(count, sizeof(void *));
	for (size_t i = children.count; i < count; i++)
		add_failure(reply, err);
	for (size_t i = 0; i < children.count; i++) {
		start_child(request, children.served[i], children.drafts[i]);
		store_entry_free(bh_take(&children.drafts[i]));
	}
	return 0;
}
