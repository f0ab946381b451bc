#include "templates.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/process.h"
#include "broker.h"
#include "claims.h"
#include "envd.h"
#include "image/pull.h"
#include "named/exec.h"
#include "named/snapshot.h"
#include "settings/programs.h"

#define IMAGE "served/debian-1"
#define WARM_PREFIX "served/warm/"
#define BUILDER "serve-prepare" /* the sandbox that is saved */
#define START_TIMEOUT_MS (30 * 60 * 1000)
#define MESSAGES_MAX 1000

static struct shipped {
	const char *id;
	char *const *command;  /* it returns once the sandbox is ready to be saved */
	const char *rehearsal; /* a script that does what a tenant is likely to do first */
	const char *folder;    /* optional: one of ours, which is first copied into /opt */
	char *image;
} templates[] = {
	{ "base", (char *[]){ "/bin/bash", "-l", "-c", "true", NULL }, "true" },
	{ "code-interpreter-v1",
	  (char *[]){ "/usr/bin/python3", "/opt/interpreter/server.py", NULL },
	  "exec 3<>/dev/tcp/127.0.0.1/49999 && "
	  "printf 'POST /rehearse HTTP/1.1\\r\\n\\r\\n' >&3 && read -rd '' <&3",
	  "interpreter" },
};

const char *templates_id(size_t index)
{
	return index < bh_countof(templates) ? templates[index].id : NULL;
}

const char *templates_image(const char *id)
{
	for (size_t i = 0; i < bh_countof(templates); i++)
		if (bh_streq(templates[i].id, id))
			return templates[i].image;
	return NULL;
}

const char *templates_rehearsal(const char *image)
{
	for (size_t i = 0; i < bh_countof(templates); i++)
		if (bh_streq(templates[i].image, image))
			return templates[i].rehearsal;
	return NULL;
}

Serve__Launch *templates_launch(const char *image)
{
	for (size_t i = 0; i < bh_countof(templates); i++) {
		bh_auto(bh_buf_free) struct bh_buf command = { 0 };
		Serve__Launch *launch;

		if (!templates[i].folder || !bh_streq(templates[i].image, image))
			continue;
		for (char *const *word = templates[i].command; *word; word++)
			bh_buf_printf(&command, "%s ", *word);
		launch = bh_message_new(&serve__launch__descriptor);
		launch->ready_cmd = bh_strdup(bh_buf_text(&command));
		launch->context = bh_message_new(&store__defaults__descriptor);
		launch->context->user = bh_strdup("root");
		return launch;
	}
	return NULL;
}

static bool exists(const char *image)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	struct bh_err ignored;

	return store_get(broker.host.store, STORE_IMAGE, image, STORE_UNLOCKED, &entry, &ignored) ==
	       0;
}

static int find_installed(const char *name, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = NULL;

	if (programs_find_prefix(&prefix, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s/share/bulkhead/templates/%s", prefix, name);
	return 0;
}

bool templates_is_shipped(const char *id)
{
	for (size_t i = 0; i < bh_countof(templates); i++)
		if (bh_streq(templates[i].id, id))
			return !exists(id);
	return false;
}

static int run_recipe(char *archive, struct bh_err *err)
{
	bh_auto(bh_freep) char *recipe = NULL;
	bh_auto(bh_closep) int pidfd = -1;

	if (find_installed("make-image", &recipe, err) < 0)
		return bh_err_result(err);
	if (bh_spawn_program(
		    &(struct bh_program){ "/bin/sh", (char *[]){ "sh", recipe, archive, NULL },
					  environ,
					  (int[]){ BH_FD_NULL, STDERR_FILENO, STDERR_FILENO }, 3 },
		    &pidfd, err) < 0)
		return bh_err_result(err);
	return bh_process_reap(pidfd) == 0 ? 0 : bh_refuse(err, EIO, "%s has failed", recipe);
}

static int build_image(struct bh_err *err)
{
	bh_auto(bh_freep) char *archive =
		bh_format("%s/" BROKER_FOLDER "/image.tar", broker.host.store->path);
	bh_auto(bh_freep) char *source = bh_format("docker-archive:%s", archive);
	const struct image_pull pull = { source, IMAGE, .libexec_dir = broker.settings->libexec_dir,
					 .progress_fd = STDERR_FILENO };
	int result;

	fputs("Building the templates from Debian's packages. That is done once, and takes a few minutes.\n",
	      stderr);
	result = run_recipe(archive, err) ?: image_pull(broker.host.store, &pull, err);
	unlink(archive);
	return result;
}

static int copy_folder(const char *name, struct bh_err *err)
{
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;
	bh_auto(bh_freep) char *source = NULL;

	if (find_installed(name, &source, err) < 0 ||
	    named_connect(&broker.host, BUILDER, &link, err) < 0)
		return bh_err_result(err);
	return named_copy_in(&link, &(struct named_copy){ source, "/opt" }, err);
}

static int run_command(char *const *args, struct bh_err *err)
{
	const struct named_command command = { args, .joined_output = true,
					       .timeout_ms = START_TIMEOUT_MS };
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;
	bh_auto(supervised_close) struct supervised process = SUPERVISED_NONE;
	char messages[MESSAGES_MAX + 1] = "";
	int status;

	if (named_connect(&broker.host, BUILDER, &link, err) < 0 ||
	    named_exec(&link, &command, &process, err) < 0)
		return bh_err_result(err);
	bh_read_full(process.streams.fd[STDOUT_FILENO], messages, MESSAGES_MAX);
	bh_defang(messages);
	status = named_wait(&link, &process, err);
	return status <= 0 ? status
			   : bh_refuse(err, EIO, "%s ended with status %d: %s", args[0], status,
				       messages);
}

/* So that no copy has to start envd. */
static int rehearse(const char *script, struct bh_err *err)
{
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;

	return named_connect(&broker.host, BUILDER, &link, err)
		       ?: envd_rehearse(link.dir_fd, script, err);
}

static int warm(const struct shipped *shipped, const char *image, struct bh_err *err)
{
	Store__Sandbox sandbox = STORE__SANDBOX__INIT;
	const struct named_config config = { BUILDER, IMAGE, broker.config->disk_bytes, &sandbox };
	struct bh_err ignored;
	int result;

	fprintf(stderr, "Warming the template %s.\n", shipped->id);
	sandbox.policy = broker.config->policy;
	sandbox.policy_origin = broker.config->policy_origin;
	result = named_create(&broker.host, &config, err)
			 ?: (shipped->folder ? copy_folder(shipped->folder, err) : 0)
			 ?: run_command(shipped->command, err)
			 ?: rehearse(shipped->rehearsal, err)
			 ?: named_snapshot(&broker.host, BUILDER, image, false, err);
	named_remove(&broker.host, BUILDER, &ignored);
	return result < 0 ? bh_wrap(err, "warm the template %s", shipped->id) : 0;
}

/* Saved memory depends on these, and on the release's kernel. So its name has their digest. */
static int name_warm(const char *id, char **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	const Policy__File *policy = broker.config->policy;
	bh_auto(bh_buf_free) struct bh_buf facts = { 0 };
	bh_auto(bh_freep) char *digest = NULL;
	bh_auto(bh_freep) char *kernel = bh_format("%s/initramfs", broker.settings->image_dir);
	enum vm_engine engine;
	struct stat found = { 0 };

	if (settings_choose_engine(broker.settings, &engine, err) < 0 ||
	    store_get(broker.host.store, STORE_IMAGE, IMAGE, STORE_UNLOCKED, &image, err) < 0)
		return bh_err_result(err);
	stat(kernel, &found);
	bh_buf_printf(&facts, "%s %d %jd %ju %s ", image->record->digest, engine, (intmax_t)found.st_mtime,
		      (uintmax_t)broker.config->disk_bytes, broker.host.policy ?: broker.settings->policy ?: "");
	bh_message_pack(policy->limits, &facts);
	for (size_t i = 0; i < policy->n_secrets; i++)
		bh_message_pack(policy->secrets[i], &facts);
	digest = keys_digest(facts.data, facts.size);
	*out = bh_format(WARM_PREFIX "%s-%s", id, digest);
	return 0;
}

static int remove_stale(struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names all = { 0 };

	if (store_list(broker.host.store, STORE_IMAGE, &all, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < all.count; i++) {
		bool is_stale = bh_skip_prefix(all.names[i], WARM_PREFIX) &&
				!claims_has_other(all.names[i]);

		for (size_t k = 0; k < bh_countof(templates); k++)
			is_stale &= !bh_streq(all.names[i], templates[k].image);
		if (is_stale && store_remove(broker.host.store, STORE_IMAGE, all.names[i], err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/* An image that the operator has pulled under a template's name takes its place. */
int templates_prepare(struct bh_err *err)
{
	bh_auto(bh_closep) int turn_fd = claims_await_turn(err);
	struct bh_err ignored;

	if (turn_fd < 0)
		return turn_fd;
	named_remove(&broker.host, BUILDER, &ignored); /* a kill may have left it */
	if (broker.config->prepares && remove_stale(err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(templates); i++) {
		bh_auto(bh_freep) char *image = NULL;

		if (exists(templates[i].id))
			continue;
		if ((!exists(IMAGE) && build_image(err) < 0) ||
		    name_warm(templates[i].id, &image, err) < 0 || claims_add(image, err) < 0 ||
		    (!exists(image) && warm(&templates[i], image, err) < 0))
			return bh_err_result(err);
		templates[i].image = bh_take(&image);
	}
	return remove_stale(err);
}
