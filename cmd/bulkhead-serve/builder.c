/* The sandbox in which the front runs a build's steps, and the template that is saved from it. */
#include "base/alloc.h"
#include "builds.h"
#include "create.h"
#include "fetch.h"
#include "oci/edit.h"
#include "snapshots.h"
#include "tags.h"
#include "templates.h"

#define BUILD_TIMEOUT_S 3600

static int check_base(const Serve__Recipe *recipe, struct bh_err *err)
{
	if (!recipe || !recipe->from_image == !recipe->from_template)
		return bh_refuse(err, EINVAL, "give either fromImage or fromTemplate");
	return recipe->from_image ? fetch_check(recipe, err) : 0;
}

static int get_base(const struct request *request, const Serve__Build *build,
		    struct store_entry **out, struct bh_err *err)
{
	const Serve__Recipe *recipe = request->call->build->recipe;
	bh_auto(bh_buf_free) struct bh_buf messages = { 0 };
	Serve__Builder *reply = request->reply;
	int result;

	if (recipe->from_template)
		return snapshots_resolve(request->owner, recipe->from_template, out, err);
	result = fetch_find(recipe->from_image, out, err)
			 ?: fetch_image(request->owner, build, recipe, &messages, out, err);
	reply->has_messages = true;
	reply->messages = (ProtobufCBinaryData){ messages.size, bh_take(&messages.data) };
	return bh_min(result, 0);
}

static Serve__Tenancy *new_tenancy(const char *owner, const Serve__Build *build)
{
	Serve__Tenancy *tenancy = bh_message_new(&serve__tenancy__descriptor);

	tenancy->owner = bh_strdup(owner);
	tenancy->template_id = bh_strdup(build->name);
	tenancy->envd_token = keys_new_token();
	tenancy->traffic_token = keys_new_token();
	tenancy->network = bh_message_new(&serve__network__descriptor);
	tenancy->network->has_allow_public_traffic = true;
	tenancy->timeout_s = bh_min(BUILD_TIMEOUT_S, broker.config->timeout_max_s);
	tenancy->has_builds = tenancy->builds = true;
	return tenancy;
}

/* It boots from the disk, in the build's own size. Each step names its user and its folder. */
static void adapt(Store__Record *record, const Serve__Build *build)
{
	Policy__Limits *limits = record->sandbox->policy->limits;
	const Policy__Limits *most = broker.config->policy->limits;

	store_set_memory(record, NULL, 0);
	limits->cpu_millis = bh_min(build->size->cpu_millis, most->cpu_millis);
	limits->memory_mib = bh_min(build->size->memory_mib, most->memory_mib);
	free(bh_take(&record->defaults->user));
	free(bh_take(&record->defaults->working_dir));
}

/* As in E2B, a template passes its settings on, and an image only its variables. */
static void inherit(const Serve__Recipe *recipe, const struct store_entry *base,
		    Serve__Builder *reply)
{
	const Serve__Built *built = base->record->built;
	Store__Defaults *context = reply->context;

	if (recipe->from_image) {
		free(bh_take(&context->user));
		free(bh_take(&context->working_dir));
	}
	for (size_t i = 0; built && i < built->n_env; i++)
		oci_put_variable(&context->env, &context->n_env, built->env[i]);
	reply->launch = built ? bh_message_copy(built->launch) : templates_launch(base->name);
}

static int start(const struct request *request, const Serve__Build *build, struct served *served,
		 struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *base = NULL, *draft = NULL;
	Serve__Builder *reply = request->reply;

	if (builds_note_sandbox(request, served->id, err) < 0 ||
	    get_base(request, build, &base, err) < 0)
		return bh_err_result(err);
	if (create_draft(served->id, base, served->tenancy->network, NULL, &draft, err) < 0)
		return broker_fault(err);
	reply->context = bh_message_copy(draft->record->defaults);
	inherit(request->call->build->recipe, base, reply);
	adapt(draft->record, build);
	return create_start(served, draft, err);
}

/* Its place in the key's quota is taken first, since fetching an image needs a guest too. */
static int make(const struct request *request, Serve__Build *build, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;
	Serve__Builder *reply = request->reply;
	int result;

	if (table_reserve(new_tenancy(request->owner, build), &served, err) < 0)
		return bh_err_result(err);
	build->sandbox_id = bh_strdup(served->id);
	reply->sandbox_id = bh_strdup(served->id);
	reply->envd_token = bh_strdup(served->tenancy->envd_token);
	result = start(request, build, served, err);
	if (!served->made)
		table_remove(served);
	return result;
}

/* A failure is a reply too, since it comes with messages. The build may be ended meanwhile. */
int builder_open(struct request *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL, *again = NULL;
	const Serve__Recipe *recipe;
	Serve__Builder *reply;

	if (builds_find_running(request, &build, err) < 0)
		return bh_err_result(err);
	if (build->sandbox_id)
		return bh_refuse(err, EBUSY, "the build has its sandbox");
	recipe = request->call->build->recipe;
	request->reply = reply = bh_message_new(&serve__builder__descriptor);
	if (check_base(recipe, err) < 0 || make(request, build, err) < 0 ||
	    builds_find_running(request, &again, err) < 0) {
		reply->failure = bh_strdup(err->text);
		builds_clean_up(request->owner, build);
	}
	fetch_clean_up(request->owner, build);
	builds_audit(request, "build_from",
		     recipe ? recipe->from_image ?: recipe->from_template : NULL,
		     reply->failure ? err : NULL);
	return 0;
}

static void describe(Store__Record *record, const Serve__Build *build,
		     const Serve__BuildCall *asked)
{
	Serve__Built *built = record->built = bh_message_new(&serve__built__descriptor);
	const Store__Defaults *context = asked->context;

	built->build_id = bh_strdup(build->id);
	built->launch = bh_message_copy(asked->launch);
	for (size_t i = 0; i < context->n_env; i++)
		bh_strings_add(&built->env, &built->n_env, context->env[i]);
	record->defaults->user = bh_strdup(context->user);
	record->defaults->working_dir = bh_strdup(context->working_dir);
}

/* Its files reach the disk here, so that naming it takes no time. */
static int save(const struct request *request, const Serve__Build *build, struct store_entry **out,
		struct bh_err *err)
{
	bh_auto(bh_freep) char *image = tags_image(request->owner, build->name, build->tags[0]);
	const Serve__BuildCall *asked = request->call->build;

	if (!asked->context)
		return bh_refuse(err, EINVAL, "the build's context is missing");
	if (snapshots_draft(request->owner, build->sandbox_id, image, false, out, err) < 0)
		return bh_err_result(err);
	describe((*out)->record, build, asked);
	if (named_check_texts((*out)->record, err) < 0)
		return bh_err_result(err);
	return store_save(*out, err) < 0 ? broker_fault(err) : 0;
}

/* The sandbox goes first, so that its place is free once the build shows as ended. */
int builder_finish(struct request *request, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	const Serve__Reason *failure;
	int result;

	if (builds_find_running(request, &build, err) < 0)
		return bh_err_result(err);
	failure = request->call->build->failure;
	result = failure ? 0 : save(request, build, &image, err);
	builds_clean_up(request->owner, build);
	if (failure)
		return builds_fail(request, failure, err);
	return result ?: builds_succeed(request, image, err);
}
